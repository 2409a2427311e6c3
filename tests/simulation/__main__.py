"""`python -m tests.simulation --seeds 20000` runs many seeds; `--replay SEED` tells one seed's story."""

import argparse
import gc
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial

from tests.simulation.guards import WITHOUT, without
from tests.simulation.run import run
from tests.simulation.venues import VENUES


def run_without(guard, venue, seed, tell=False):
    with without(guard) if guard else nullcontext():
        return run(seed, venue, tell=tell)


def warm_up(venue):
    run(0, venue)
    gc.freeze()
    gc.set_threshold(100_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--replay", type=int)
    parser.add_argument("--without", choices=WITHOUT, help="take a guard out")
    parser.add_argument("--venue", choices=VENUES, default="binanceusdm")
    options = parser.parse_args()
    if options.replay is not None:
        result = run_without(options.without, options.venue, options.replay, tell=True)
        print(*result.story, *result.violations, sep="\n")
        return bool(result.violations)
    counts, opens, failed, longest, while_down = Counter(), Counter(), 0, 0, 0
    with ProcessPoolExecutor(options.jobs, initializer=warm_up, initargs=(options.venue,)) as pool:
        seeds = range(options.first, options.first + options.seeds)
        for result in pool.map(partial(run_without, options.without, options.venue), seeds, chunksize=10):
            counts, opens = counts + result.counts, opens + result.opens
            while_down += result.bare_while_down_ms
            longest = max(longest, result.longest_bare_ms)
            if result.violations:
                failed += 1
                print(f"seed {result.seed}: {result.violations[0][-600:]}", flush=True)
    print(f"{options.seeds} seeds, {failed} failed")
    print(f"longest that a lot was bare with no excuse: {longest:.0f} ms")
    print(f"bare time while something was down: {while_down / 1000:.0f} s")
    print(f"opens that reached the venue: {opens['traded']} of {opens.total()}")
    print("final results:", ", ".join(f"{count} {status}" for status, count in counts.most_common()))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
