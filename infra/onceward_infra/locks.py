"""Advisory locks on files, which the system releases however their process ends."""

import fcntl
from typing import IO, Any


def lock(file: IO[Any], *, wait: bool = False) -> bool:
    """Held until the file is closed. Without `wait`, False if another has it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
