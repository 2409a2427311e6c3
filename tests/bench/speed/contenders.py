"""What races the relay."""

from pathlib import Path
from typing import NamedTuple

POLICIES = {"exclusive": {"exclusive": True}, "default": {}}
"""The `[policy]` of each kind of account that is timed. A quick run takes only the first."""


class Contender(NamedTuple):
    name: str
    policy: dict
    source: Path | None = None
    """The folder with another commit's packages."""
