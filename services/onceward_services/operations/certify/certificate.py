"""What a run costs, and what it found."""

from decimal import Decimal
from typing import Literal

from onceward_schemas.message import Part

Verdict = Literal["held", "failed", "not_tried"]


class Failed(Exception):
    """The venue did otherwise than we believe."""


class Inconclusive(Exception):
    """Something got in the way of a trial, so it shows nothing."""


class Cost(Part):
    """The most that a run sends, unless a sale has to be repeated."""

    symbol: str
    live: bool
    orders: int
    notional: Decimal
    """Of all purchases and sales together."""
    fees: Decimal
    """An estimate, without the spread."""
    currency: str


class Finding(Part):
    belief: str
    claim: str
    verdict: Verdict
    detail: str
    inconclusive: bool = False
    """It was to be tried, and something got in the way."""


class Certificate(Part):
    account: str
    venue: str
    cost: Cost
    findings: tuple[Finding, ...]
    left: tuple[str, ...]
    """What is, or may be, still at the venue. Empty: the symbol is flat, with no order of the run's."""
    dust: Decimal
    """On spot: what fees left of the coins bought, and is too little to sell."""
