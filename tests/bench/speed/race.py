"""All of `onceward up` against the bare relay, in alternating rounds on one broker and one venue."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from statistics import median, quantiles

from rich.table import Table

from onceward_services.reconciler.trust import SUBSCRIBE_MS
from onceward_services.venues.transport.shared_streams import GATHER_S
from tests.bench.speed.rig import UP, Rig, rigged

AWAY_MS = 50
ACCOUNTS, RATES, BURST, GROUP = 200, (20, 100), 3000, 1000
SIZES = {"amount": "1.5", "notional": "150", "equity_percent": "2", "risk_percent": "0.1"}
STOPS = {"price": "95", "percent": "2%"}
CASES = {
    f"{size}, {kind} stop": {size: value, "stop_loss": stop}
    for size, value in SIZES.items()
    for kind, stop in STOPS.items()
}


def p99(times):
    return quantiles(times, n=100, method="inclusive")[98]


def over_trades(statistic, time, case=""):
    """A round's figure. The relay knows one case, against which all of ours are held."""
    return lambda round: statistic([getattr(trade, time) for trade in round.trades if trade.case in ("", case)])


STEADY = {
    "Signal to entry, median (ms)": over_trades(median, "entry_ms"),
    "Signal to entry, 99th percentile (ms)": over_trades(p99, "entry_ms"),
    "Signal to a position with its stop, median (ms)": over_trades(median, "protected_ms"),
}
CROWD = {
    "Time to the last stop (s)": lambda round: round.last_stop_s,
    "Fill to stop, 99th percentile (ms)": over_trades(p99, "bare_ms"),
}
AWAY = {
    f"{title}: {case} (ms)": over_trades(median, time, case)
    for title, time in (("To a position with its stop", "protected_ms"), ("To the fill", "entry_ms"))
    for case in CASES
}


class Report(Table):
    """One contender's figures. Each is the median of its rounds."""

    def __init__(self, title, contender):
        super().__init__(title, contender.name, "relay", "ratio", box=None)
        self.columns[0].min_width = 62

    def compare(self, title, ours, theirs):
        self.add_row(title, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}" if theirs else "")

    def add_figures(self, sides, figures):
        for title, figure in figures.items():
            self.compare(title, *(median(map(figure, rounds)) for rounds in sides))

    def add_requests(self, rounds):
        """The median leaves out the accounts that a sweep came to in the round."""
        trades = [trade for round in rounds for trade in round.trades]
        self.add_row("Requests per signal, median", f"{median(trade.requests.total() for trade in trades):.2f}")
        for operation, total in sum((trade.requests for trade in trades), Counter()).most_common():
            self.add_row(f"  {operation}, mean", f"{total / len(trades):.2f}")

    def add_cpu(self, sides):
        def cost(rounds, *names):
            return median(round.cpu_ms(*names) for round in rounds)

        ours, theirs = sides
        self.compare("CPU per signal, all services (ms)", cost(ours, *UP), cost(theirs, "relay"))
        for name in UP:
            self.add_row(f"  {name}", f"{cost(ours, name):.2f}")
        for name in ("paper", "broker"):
            self.compare(f"CPU per signal, {name} (ms)", cost(ours, name), cost(theirs, name))

    def add_closing(self, rounds):
        if seconds := [round.last_close_s for round in rounds if round.last_close_s]:
            self.add_row("Closing them all at once (s)", f"{median(seconds):.2f}")


@asynccontextmanager
async def _warm(broker, contender, accounts, away_ms=0):
    """Every account has traded once, which also warms the connections and the JVM, and earns its stream trust."""
    async with rigged(broker, accounts, policy=contender.policy, away_ms=away_ms) as rig:
        await asyncio.gather(rig.up(contender.source), rig.start_relay())
        streams_are_up = asyncio.create_task(asyncio.sleep(0 if away_ms else GATHER_S + SUBSCRIBE_MS / 1000))
        await rig.play("relay", Rig.open, group="all")
        await streams_are_up
        await rig.play(
            "onceward", Rig.open, group="all", terms=CASES["equity_percent, price stop"] if away_ms else None
        )
        yield rig


async def _alternate(rig, count, load, *, is_last=False, **options):
    """Our rounds, and the relay's. A run of one round is in a hurry, and does not close the last of its lots."""
    ours, theirs = [], []
    for _ in range(count):
        theirs.append(await rig.play("relay", load, **options))
        ours.append(await rig.play("onceward", load, closing=count > 1 or not is_last, **options))
    return ours, theirs


async def away(broker, count, contender, curves):
    """Each signal finds its account flat."""
    ours, theirs, rate, seconds = [], [], 20, 4
    async with _warm(broker, contender, rate * seconds, AWAY_MS) as rig:
        for _ in range(count):
            theirs.append(await rig.play("relay", Rig.steady, rate=rate, seconds=1))
            ours.append(await rig.play("onceward", Rig.steady, rate=rate, seconds=seconds, cases=CASES))
        await rig.judge()
    report = Report(f"Venue {AWAY_MS} ms away, {rate}/s", contender)
    report.add_figures((ours, theirs), AWAY)
    return [report]


async def loopback(broker, count, contender, curves):
    """Adds to `curves` every latency of a steady load."""
    async with _warm(broker, contender, ACCOUNTS) as rig:
        steady = {f"{rate}/s": await _alternate(rig, count, Rig.steady, rate=rate) for rate in RATES}
        bursts = await _alternate(rig, count, Rig.burst, is_last=True, signals=BURST)
        await rig.judge()
    reports = []
    for load, sides in steady.items():
        reports.append(report := Report(f"Loopback, {load} over {ACCOUNTS} accounts", contender))
        report.add_figures(sides, STEADY)
        report.add_requests(sides[0])
        report.add_cpu(sides)
        for rounds in sides:
            curves.setdefault((rounds[0].system, load), [trade.entry_ms for round in rounds for trade in round.trades])
    return [*reports, _crowd(f"Loopback, a burst of {BURST:,} over {ACCOUNTS} accounts", contender, bursts)]


async def group(broker, count, contender, curves):
    async with _warm(broker, contender, GROUP) as rig:
        sides = await _alternate(rig, count, Rig.open, is_last=True, group="all")
        await rig.judge()
    report = _crowd(f"Loopback, one signal to {GROUP:,} accounts", contender, sides)
    report.add_row("Memory of all of `up` (MiB)", f"{median(round.memory_mib for round in sides[0]):.0f}")
    return [report]


def _crowd(title, contender, sides):
    report = Report(title, contender)
    report.add_figures(sides, CROWD)
    report.add_requests(sides[0])
    report.add_cpu(sides)
    report.add_closing(sides[0])
    return report


RACES = {race.__name__: race for race in (away, loopback, group)}
