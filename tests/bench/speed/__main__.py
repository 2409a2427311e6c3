"""The benchmarks of docs/reference/performance.md. They need the machine to themselves."""

import argparse
from functools import partial
from pathlib import Path

import uvloop
from rich.console import Console

from tests.bench.speed.curves import draw
from tests.bench.speed.growth import accounts, instances
from tests.bench.speed.history import history
from tests.bench.speed.limits import limits
from tests.bench.speed.race import RACES, race
from tests.bench.speed.stages import stages
from tests.bench.stack import own_broker


def main():
    curves = {}
    parts = {name: partial(race, name, curves=curves) for name in RACES}
    parts |= {part.__name__: part for part in (stages, accounts, instances, history, limits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default the first four")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--curves", type=Path, default="docs/latency.svg", help="drawn if both steady loads are run")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    with own_broker() as broker:
        for name in options.parts or RACES:
            Console(width=120).print(uvloop.run(parts[name](broker, options.rounds)), "")
    if {load for _, load in curves} == {"20/s", "100/s"}:
        options.curves.write_text(draw(curves))


if __name__ == "__main__":
    main()
