"""The orders and cancels that were sent about an outage, each with its time, its symbol and what came of it."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from onceward_schemas.event import Intent, Leg, OrderState, OutageReport, Repair
from onceward_schemas.message import Part
from onceward_schemas.signal import Side
from onceward_schemas.units import Unit
from onceward_services.book.model.state import Outage
from onceward_services.operations.views.account import moment
from onceward_services.operations.views.sentences import describe_order

Outcome = Literal["unknown", "open", "triggered", "filled", "cancelled", "rejected", "not_placed"]

OUTCOMES: dict[OrderState, tuple[Outcome, str, str]] = {
    # The order's outcome, how that is said of the order, and how of its cancel.
    "held": ("unknown", "It has not left.", "That is not confirmed."),
    "sent": ("unknown", "No answer has come.", "That is not confirmed."),
    "unknown": ("unknown", "Its outcome is unknown.", "That is not confirmed."),
    "acked": ("unknown", "It was accepted, and is not confirmed.", "That is not confirmed."),
    "open": ("open", "It stands.", "That is not confirmed."),
    "triggered": ("triggered", "It triggered.", "It had triggered first."),
    "filled": ("filled", "It filled.", "It had filled first."),
    "ended": ("cancelled", "It was cancelled, or expired.", "It is cancelled."),
    "rejected": ("rejected", "It failed.", "The venue had never taken it."),
    "absent": ("not_placed", "The venue has no trace of it.", "The venue has no trace of it."),
}


class RepairView(Part):
    """A cancel's fields are those of the order that it is for. What a report from before format 3 lacks is null."""

    at: datetime | None = None
    is_cancel: bool
    client_id: str
    lot: str | None = None
    leg: Leg | None = None
    side: Side | None = None
    symbol: str | None = None
    quantity: Decimal | None = None
    filled: Decimal | None = None
    unit: str | None = None
    """Of `quantity` and `filled`: the base asset, an inverse contract's quote currency, or else `contracts`."""
    price: Decimal | None = None
    outcome: Outcome | None = None
    text: str


def repair_views(outage: OutageReport | Outage) -> tuple[RepairView, ...]:
    """An outage that began before format 3 has orders and cancels of which nothing more was noted."""
    noted = {(repair.order.client_id, repair.is_cancel) for repair in outage.repairs}
    return (
        *(_of_order(order, Unit.unknown("")) for order in outage.orders if (order.client_id, False) not in noted),
        *(
            RepairView(is_cancel=True, client_id=client_id, text=f"Sent a cancel for {client_id}.")
            for client_id in outage.cancels
            if (client_id, True) not in noted
        ),
        *map(_of_repair, outage.repairs),
    )


def _of_order(order: Intent, unit: Unit, *, is_cancel: bool = False) -> RepairView:
    return RepairView(
        **order.model_dump(include={"client_id", "lot", "leg", "side", "price"}),
        is_cancel=is_cancel,
        symbol=unit.symbol or None,
        quantity=unit.amount(order.quantity),
        unit=unit.asset,
        text=f"Sent {'a cancel of ' if is_cancel else ''}{describe_order(order, unit)}.",
    )


def _of_repair(repair: Repair) -> RepairView:
    view = _of_order(repair.order, repair.unit, is_cancel=repair.is_cancel)
    outcome, of_order, of_cancel = OUTCOMES[repair.state]
    sentences = [view.text, of_cancel if repair.is_cancel else of_order]
    if repair.filled and repair.filled != repair.order.quantity:
        sentences.append(f"What filled is {repair.unit.size(repair.filled)}.")
    if repair.detail and outcome in ("unknown", "rejected") and not repair.is_cancel:
        sentences.append(repair.detail)
    known = {"at": moment(repair.at), "outcome": outcome, "filled": repair.unit.amount(repair.filled)}
    return view.model_copy(update=known | {"text": " ".join(sentences)})
