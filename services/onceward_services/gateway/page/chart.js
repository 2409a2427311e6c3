// Charts. The line is drawn in a unit square that stretches, so its labels are text beside it and keep their size.
import { h } from "./dom.js";
import { moment, money } from "./words.js";

const SIDE = 1000;

/** `points` are `{at, pnl}`, oldest first. */
export function cumulative(points, currency) {
  const [times, values] = [points.map(({ at }) => Date.parse(at)), points.map(({ pnl }) => Number(pnl))];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const x = (time) => (SIDE * (time - times[0])) / (times.at(-1) - times[0] || 1);
  const y = (value) => (high === low ? SIDE / 2 : (SIDE * (high - value)) / (high - low));
  const line = times.map((time, index) => `${index ? "L" : "M"}${x(time)},${y(values[index])}`).join("");
  const total = points.at(-1).pnl;
  const about = `Cumulative profit, ending at ${total} ${currency}`;
  const isClear = (value) => y(value) > SIDE / 10 && y(value) < SIDE * 0.9;
  const levels = [...new Set([high, low, ...(isClear(0) ? [0] : [])])];
  return frame(
    levels.map((value) => [y(value) / 10, money(value)]),
    h(
      `svg.${total < 0 ? "loss" : "gain"}`,
      { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img", "aria-label": about },
      h("path.area", { d: `${line}V${y(0)}H0Z` }),
      h("line.zero", { x1: 0, x2: SIDE, y1: y(0), y2: y(0) }),
      h("path.curve", { d: line }),
    ),
    [moment(points[0].at), `${moment(points.at(-1).at)} UTC`],
  );
}

/** One dot for each account's fill: when, and at what price. */
export function scatter({ fills, lowest, highest }, ends, say) {
  const [first, last] = [fills[0], fills.at(-1)].map(({ at }) => Date.parse(at));
  const share = (part, whole) => (whole ? (100 * part) / whole : 50);
  const dot = ({ account, price, at }) => {
    const style = { left: `${share(Date.parse(at) - first, last - first)}%`, top: `${share(highest - price, highest - lowest)}%` };
    return h("span.dot", { style, title: `${account}: ${price} at ${at}` });
  };
  const levels = lowest === highest ? [[50, say(lowest)]] : [[0, say(highest)], [100, say(lowest)]];
  return frame(levels, fills.map(dot), ends, "low");
}

/** A level is its distance from the top in percent, and its label. */
function frame(levels, drawing, ends, kind = "") {
  const widest = levels.map(([, text]) => text).sort((a, b) => b.length - a.length)[0];
  return h(
    `div.chart.${kind}`,
    h("div.levels", h("span.room", { "aria-hidden": "true" }, widest), levels.map(([top, text]) => h("span", { style: { top: `${top}%` } }, text))),
    h("div.plot", drawing),
    h("div.ends", ends.map((text) => h("span", text))),
  );
}
