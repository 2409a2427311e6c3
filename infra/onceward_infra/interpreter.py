"""Python's own settings, for a process that serves."""

import gc
import sys

SWITCH_S = 0.0005
"""While a thread encodes spans, the event loop waits this long after every system call. Python's default is 5 ms."""
YOUNG_OBJECTS = 20_000
"""Between collections. With Python's 700, most of what a request allocates lives to be scanned several times."""


def tune_the_interpreter() -> None:
    sys.setswitchinterval(SWITCH_S)
    gc.set_threshold(YOUNG_OBJECTS)
