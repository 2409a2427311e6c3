"""Where the venues' matching rules differ."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from onceward_services.paper.records import ZERO, TimeInForce, VenueKind

MAX_CONDITIONALS = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class House:
    maker_fee: Decimal = Decimal("0.0002")
    taker_fee: Decimal = Decimal("0.0005")
    spot: bool = False
    # The orders that a new one may not share a client id with. Plain and conditional are the two sorts.
    unique_among: Literal["open of its sort", "open", "all"]
    max_conditionals: int
    counts_per_symbol: bool = True
    # Whether a stop and a target that cancel each other are one order there, and so take one slot.
    pair_is_one: bool = False
    # Orders that are refused if they cannot do as asked. The others are accepted, and then expire.
    refuses: tuple[TimeInForce, ...] = ()
    attaches_only_when_filled: bool = False
    fires_a_passed_stop: bool = False


HOUSES: dict[VenueKind, House] = {
    "usdm": House(
        unique_among="open of its sort",
        max_conditionals=MAX_CONDITIONALS,
        counts_per_symbol=False,
        refuses=("post_only", "fok"),
    ),
    "spot": House(
        maker_fee=Decimal("0.001"),
        taker_fee=Decimal("0.001"),
        spot=True,
        unique_among="open",
        max_conditionals=5,
        refuses=("post_only",),
    ),
    "bybit": House(unique_among="all", max_conditionals=10),
    "okx": House(
        unique_among="open of its sort", max_conditionals=100, pair_is_one=True, attaches_only_when_filled=True
    ),
    "oanda": House(
        maker_fee=ZERO,
        taker_fee=ZERO,
        unique_among="open",
        max_conditionals=1000,
        counts_per_symbol=False,
        fires_a_passed_stop=True,
    ),
}
