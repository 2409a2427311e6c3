"""`python -m tests.fuzz --seeds 20000` feeds each parser that many damaged inputs."""

import argparse
import sys
import traceback
from random import Random

from tests.fuzz.parsers import PARSERS


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--seeds", type=int, default=5_000)
    options.add_argument("parsers", nargs="*", default=list(PARSERS), help=", ".join(PARSERS))
    given, escapes = options.parse_args(), {}
    for name in given.parsers:
        for seed in range(given.seeds):
            try:
                PARSERS[name](Random(seed))
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                escapes.setdefault((name, place.filename, place.lineno), f"seed {seed}: {error!r:.300}")
        print(f"{name}: {given.seeds} seeds", flush=True)
    for (name, file, line), example in escapes.items():
        print(f"{name} raised at {file}:{line}, {example}")
    return bool(escapes)


if __name__ == "__main__":
    sys.exit(main())
