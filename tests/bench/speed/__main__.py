"""The benchmarks of docs/reference/performance.md. They need the machine to themselves."""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop
from rich.console import Console

from tests.bench.speed.actions import actions
from tests.bench.speed.contenders import POLICIES, Contender
from tests.bench.speed.curves import draw
from tests.bench.speed.growth import accounts, instances
from tests.bench.speed.history import history
from tests.bench.speed.limits import limits
from tests.bench.speed.race import RACES
from tests.bench.speed.stages import stages
from tests.bench.speed.ways import ways
from tests.bench.stack import own_broker, unpack

STUDIES = {study.__name__: study for study in (ways, actions, stages, accounts, instances, history, limits)}
QUICK = ["away", "loopback", "ways"]
USUAL = [*RACES, "ways", "actions"]


def read_options():
    parts = [*RACES, *STUDIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default {', '.join(USUAL)}")
    parser.add_argument(
        "--quick", action="store_true", help="one round of the first policy, without `group` and `actions`"
    )
    parser.add_argument("--rounds", type=int, help="5 by default")
    parser.add_argument("--against", metavar="COMMIT", help="race that commit too, on default settings")
    parser.add_argument("--curves", type=Path, default="docs/latency.svg", help="drawn by `loopback`, unless quick")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    options.rounds = options.rounds or (1 if options.quick else 5)
    return options


def tables(options, broker, older, curves):
    contenders = [Contender(name, policy) for name, policy in POLICIES.items()]
    for part in options.parts or (QUICK if options.quick else USUAL):
        if part in STUDIES:
            yield from uvloop.run(STUDIES[part](broker, options.rounds))
            continue
        for contender in [*(contenders[:1] if options.quick else contenders), *older]:
            yield from uvloop.run(RACES[part](broker, options.rounds, contender, curves))


def main():
    options, began, curves, older = read_options(), time.monotonic(), {}, []
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores\n")
    with TemporaryDirectory() as folder:
        if options.against:
            unpack(options.against, folder)
            older.append(Contender(options.against, {}, Path(folder)))
        with own_broker() as broker:
            for table in tables(options, broker, older, curves):
                Console(width=120).print(table, "")
    if curves and not options.quick:
        options.curves.write_text(draw(curves))
    print(f"It took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
