"""What a drill has to know about its venue. It is not taken from the adapters, which are on trial."""

import json
from dataclasses import dataclass

from onceward_services.paper.faults import Canned
from onceward_services.paper.markets import DEFAULT_LISTINGS, FOREX_LISTINGS, Market, Quote
from onceward_services.paper.records import VenueKind

USDM = "binanceusdm"
_UNKNOWN = "Execution status unknown."


@dataclass(frozen=True, kw_only=True)
class Venue:
    kind: VenueKind
    error: Canned
    timeout: Canned
    """Both are the venue's own replies, and leave the outcome open."""
    listings: tuple[tuple[Market, Quote], ...] = DEFAULT_LISTINGS
    sides: tuple[str, ...] = ("long", "short")
    hedges: bool = True
    most_targets: int = 3
    has_spare_stops: bool = True
    """The owner can rest a stop of their own without taking what one of our lots needs."""
    splits_entries: bool = True
    enforces_deadline: bool = True
    brief_address_bans: bool = True
    ban_stretch: int = 1
    """How many times its length a ban can keep a client away."""


def _reply(status: int, **body: object) -> Canned:
    return Canned(status=status, body=json.dumps(body), headers={"Content-Type": "application/json"})


def _okx_reply(status: int, code: str) -> Canned:
    return _reply(status, code="1", msg="", data=[{"ordId": "", "sCode": code, "sMsg": _UNKNOWN}])


_BINANCE_ERROR, _BINANCE_TIMEOUT = Canned.error(500, -1006, _UNKNOWN), Canned.error(408, -1007, _UNKNOWN)

VENUES = {
    USDM: Venue(kind="usdm", error=_BINANCE_ERROR, timeout=_BINANCE_TIMEOUT),
    "binance": Venue(
        kind="spot",
        error=_BINANCE_ERROR,
        timeout=_BINANCE_TIMEOUT,
        sides=("long",),
        hedges=False,
        most_targets=1,
        has_spare_stops=False,
    ),
    "bybit": Venue(
        kind="bybit",
        error=_reply(200, retCode=10016, retMsg=_UNKNOWN, result={}),
        timeout=_reply(200, retCode=10000, retMsg=_UNKNOWN, result={}),
        most_targets=2,  # A symbol has room for ten conditional orders.
        brief_address_bans=False,  # Ten minutes is longer than most drills.
    ),
    "okx": Venue(
        kind="okx",
        error=_okx_reply(200, "51149"),
        timeout=_okx_reply(400, "50004"),
        ban_stretch=2,  # Its reply names no end, so the waits double.
    ),
    "oanda": Venue(
        kind="oanda",
        error=_reply(400, errorCode="INTERNAL_SERVER_ERROR", errorMessage=_UNKNOWN),
        timeout=_reply(504, errorCode="TIMEOUT", errorMessage=_UNKNOWN),
        listings=FOREX_LISTINGS,
        hedges=False,
        most_targets=1,
        has_spare_stops=False,
        splits_entries=False,  # The paper venue would fill the rest as a second trade, which OANDA cancels.
        enforces_deadline=False,
    ),
}
