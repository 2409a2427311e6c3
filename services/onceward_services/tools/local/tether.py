"""A child's side of `child.py`. Its standard input is a pipe from the parent, which ends however the parent does."""

import os
import signal
import threading
import time

VARIABLE = "ONCEWARD_TETHERED"
REFUSED = 2
"""The exit status for a user's error."""
STOP_WITHIN_S = 20


def is_tethered() -> bool:
    return VARIABLE in os.environ


def stop_with_parent() -> None:
    threading.Thread(target=_watch, daemon=True).start()


def _watch() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_WITHIN_S)
    os.kill(os.getpid(), signal.SIGKILL)
