"""Draws latency by percentile, as an SVG that reads on a light or a dark page."""

from math import log10

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 720, 340, 60, 170, 30, 40
COLOURS = {"onceward": "#2f81f7", "relay": "#d29922"}


def draw(series):
    """`series` maps (system, load) to milliseconds. The second load is dashed."""
    decades = max(2, int(log10(max(map(max, series.values())))) + 1)
    loads = list(dict.fromkeys(load for _, load in series))

    def x(share):
        return LEFT + (WIDTH - LEFT - RIGHT) * share

    def y(ms):
        return HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * log10(max(ms, 1)) / decades

    parts = [f'<text x="{LEFT}" y="16">Signal published to entry at the venue, by percentile</text>']
    for ms in (10**power for power in range(decades + 1)):
        parts.append(f'<path d="M{x(0)} {y(ms):.0f}H{x(1)}" stroke="#888" stroke-opacity=".3"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y(ms) + 4:.0f}" text-anchor="end">{ms} ms</text>')
    for percent in range(0, 101, 25):
        parts.append(f'<text x="{x(percent / 100):.0f}" y="{HEIGHT - 18}" text-anchor="middle">{percent}%</text>')
    for row, ((system, load), times) in enumerate(series.items()):
        ordered = sorted(times)
        points = " ".join(f"{x(n / 200):.0f},{y(ordered[n * (len(ordered) - 1) // 200]):.1f}" for n in range(201))
        dashes = ' stroke-dasharray="5 3"' * loads.index(load)
        stroke = f'fill="none" stroke="{COLOURS[system]}" stroke-width="2"{dashes}'
        parts.append(f'<polyline points="{points}" {stroke}/>')
        parts.append(f'<path d="M{x(1) + 12} {TOP + 20 * row + 6}h24" {stroke}/>')
        parts.append(f'<text x="{x(1) + 42}" y="{TOP + 20 * row + 10}">{system}, {load}</text>')
    style = 'font-family="sans-serif" font-size="12" fill="#888"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])
