"""Divides the time that our lots spent without a stop into what the promise covers and what it does not."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from onceward_schemas.message import Millis
from onceward_services.paper.ledger import BareSpan
from onceward_services.paper.records import VenueKind
from onceward_services.paper.requests import RequestRecord
from onceward_services.tools.drill.cover import Lot, bare_lots
from onceward_services.tools.drill.evidence import Case

TRAVEL_S = 1
"""A close is decided at `protect_within_s`, and then has to be journaled and reach the venue."""

ID_LENGTH = 32
"""A pair on spot goes by the id of its stop, with one more letter."""

MINUTE_MS = 60_000

TRIGGER_PARAMS: dict[VenueKind | None, str] = {"usdm": "triggerPrice", "okx": "slTriggerPx"}
"""Of the venues that take the id of a stop again once it has fired."""
SIDE_PARAMS = ("positionSide", "posSide", "positionIdx")
HEDGED_SIDES = {"long": "long", "short": "short", "1": "long", "2": "short"}

Period = tuple[float, float]


class BareStretch(NamedTuple):
    """The three times add up to the span's."""

    lot: Lot
    span: BareSpan
    down_s: float
    closing_s: float
    answerable_s: float


def bare_times(case: Case) -> Iterator[BareStretch]:
    """Downtime pauses the clock, and does not start it again."""
    down = [(each.since_ms, each.until_ms) for each in case.downtime if each.account in (None, case.ledger.name)]
    for lot, span in bare_lots(case):
        whole = (span.start_ms, span.end_ms)
        down_s, excused_s = covered_s(whole, down), covered_s(whole, [*down, *_waiting(case, lot, span)])
        yield BareStretch(lot, span, down_s, excused_s - down_s, span.seconds - excused_s)


def covered_s(whole: Period, periods: Iterable[Period]) -> float:
    """How much of `whole` lies in at least one of the periods."""
    (reached, end), total_ms = whole, 0.0
    for since, until in sorted(periods):
        since, until = max(since, reached), min(until, end)
        if until > since:
            total_ms, reached = total_ms + until - since, until
    return total_ms / 1000


def _waiting(case: Case, lot: Lot, span: BareSpan) -> Iterator[Period]:
    """An order that met a fault and may not be repeated holds up its own lot, until it is known to be absent.

    That is any close. On spot, which has no reduce-only, it is any stop too.
    """
    doubt_ms = (case.policy.send_window_s + case.policy.absent_after_s + TRAVEL_S) * 1000
    for request in case.ledger.requests_for("close") + case.ledger.requests_for("stop"):
        on_the_position = (request.symbol, _position_side(request)) == (span.symbol, span.position_side)
        # OANDA's closes bear no id, so one of those may be any lot's.
        for_the_lot = case.labels.get((request.client_id or "")[:ID_LENGTH]) in (lot, None)
        if not (request.fault and on_the_position and for_the_lot):
            continue
        if request.operation == "close" or case.is_spot:
            yield request.arrived_ms, request.arrived_ms + doubt_ms
        elif (touched_ms := _may_have_fired_at(case, request, lot, span.symbol)) is not None:
            yield max(touched_ms, request.arrived_ms), request.arrived_ms + doubt_ms


def _may_have_fired_at(case: Case, stop: RequestRecord, lot: Lot, symbol: str) -> Millis | None:
    """A stop that has fired frees its id. Beside a foreign position it may then not be sent again.

    The venue tells past prices by the minute, so a touch earlier in the minute of the stop's intent counts too.
    """
    if (param := TRIGGER_PARAMS.get(case.ledger.kind)) is None or param not in stop.params:
        return None
    direction = 1 if stop.params["side"].lower() == "sell" else -1
    if not (case.owner_opened(symbol, direction) or case.is_shared(lot)):
        return None
    since_ms = (stop.arrived_ms - case.policy.send_window_s * 1000) // MINUTE_MS * MINUTE_MS
    ticks = (tick for tick in case.prices.get(symbol, ()) if tick.at_ms >= since_ms)
    return next((tick.at_ms for tick in ticks if (tick.price - Decimal(stop.params[param])) * direction <= 0), None)


def _position_side(request: RequestRecord) -> str:
    named = next((request.params[name] for name in SIDE_PARAMS if name in request.params), "")
    return HEDGED_SIDES.get(named.lower(), "both")
