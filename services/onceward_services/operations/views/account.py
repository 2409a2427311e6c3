"""One account, as its book has it. Quantities are in the base asset, but for foreign positions."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

from onceward_schemas.event import AlertCode, Leg
from onceward_schemas.message import Millis, Part
from onceward_schemas.result import Reason, TargetStatus
from onceward_schemas.routing import Routed
from onceward_schemas.signal import Action, Side
from onceward_schemas.units import Unit
from onceward_schemas.venue import Position
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.state import FLAT, Book
from onceward_services.book.status import AccountState, Condition, doubted_orders, state_of
from onceward_services.operations.views.freshness import NOT_KNOWN, Freshness
from onceward_services.operations.views.waits import waits


class TargetView(Part):
    price: Decimal | None
    quantity: Decimal


class LotView(Part):
    signal_id: str
    strategy: str | None = None
    source: str | None = None
    symbol: str
    side: Side
    quantity: Decimal
    price: Decimal | None
    """The average fill, or the limit of an entry that has none."""
    resting: Decimal
    """What its limit entry may still add."""
    stop_price: Decimal | None
    """Of a stop that the venue has confirmed."""
    trailing: bool = False
    targets: tuple[TargetView, ...]
    """Those that stand at the venue."""
    target_status: TargetStatus | None = None
    bare_s: float | None
    """For how long it has had no confirmed stop."""
    closing: Reason | None


class UnknownOrder(Part):
    signal_id: str
    client_id: str
    leg: Leg
    symbol: str
    side: Side
    quantity: Decimal
    age_s: float
    deadline: datetime
    detail: str | None


class WaitingSignal(Part):
    signal_id: str
    action: Action
    symbol: str
    side: Side | None
    age_s: float
    waits_for: str


class ForeignView(Part):
    """What the account has on a symbol that is not ours. It is left alone."""

    symbol: str
    long: Decimal
    short: Decimal
    unit: str
    """Of `long` and `short`: the base asset, an inverse contract's quote currency, or else `contracts`."""
    orders: tuple[str, ...]


class AlertView(Part):
    code: AlertCode
    subject: str
    detail: str


class AccountView(Part):
    account: str
    venue: str | None
    """Null: it is not in the config."""
    state: AccountState
    detail: str | None
    remedy: str | None
    """These three are of its first condition."""
    conditions: tuple[Condition, ...]
    """Every reason why it does not trade."""
    read_at: datetime | None
    """Of the last sweep that the book has taken in. Where that is not known, a time since which there was none."""
    read_s: float | None
    """How long ago that was."""
    overdue: bool
    """The next sweep should have ended by now."""
    stale: bool
    """All of this is only the last that was known: a stop may have been cancelled, or have fired, since."""
    doubt: str | None
    """Why it is stale."""
    lots: tuple[LotView, ...]
    unknown_orders: tuple[UnknownOrder, ...]
    waiting: tuple[WaitingSignal, ...]
    external: tuple[ForeignView, ...]
    alerts: tuple[AlertView, ...]


def moment(at: Millis) -> datetime:
    return datetime.fromtimestamp(at / 1000, UTC)


def seconds(start: Millis, end: Millis) -> float:
    """Never below zero, since the two may be by different clocks."""
    return round(max(0, end - start) / 1000, 1)


def account_view(
    book: Book,
    now: Millis,
    *,
    venue: str | None = None,
    conditions: Sequence[Condition] = (),
    freshness: Freshness = NOT_KNOWN,
) -> AccountView:
    lots, read_at = book.lots(), freshness.read_at
    is_unowned = any(each.state is AccountState.NO_OWNER for each in conditions)
    return AccountView(
        account=book.account,
        venue=venue,
        state=state_of(conditions),
        detail=conditions[0].detail if conditions else None,
        remedy=conditions[0].remedy if conditions else None,
        conditions=tuple(conditions),
        read_at=moment(read_at) if read_at else None,
        read_s=seconds(read_at, now) if read_at else None,
        overdue=freshness.is_overdue,
        stale=freshness.doubt is not None,
        doubt=freshness.doubt,
        lots=tuple(_lot(lot, book.signals[lot.id].routed, now) for lot in lots if lot.open or _resting(lot)),
        unknown_orders=tuple(
            _unknown(lot, order, now)
            for lot in lots
            for order in doubted_orders(lot)
            if is_unowned or order.state is not State.SENT  # a live owner is about to hear the reply
        ),
        waiting=tuple(
            WaitingSignal(
                signal_id=each.id,
                action=each.signal.action,
                symbol=each.signal.symbol,
                side=each.signal.side,
                age_s=seconds(each.received_at, now),
                waits_for=waits_for,
            )
            for each, waits_for in waits(book, conditions)
        ),
        external=tuple(
            _foreign(book.unit(symbol), held.foreign, held.foreign_orders)
            for symbol, held in book.symbols.items()
            if held.foreign != FLAT or held.foreign_orders
        ),
        alerts=tuple(AlertView(code=a.code, subject=a.subject, detail=a.detail) for a in book.alerts.values()),
    )


def _foreign(unit: Unit, held: Position, orders: tuple[str, ...]) -> ForeignView:
    long, short = unit.amount(held.long), unit.amount(held.short)
    return ForeignView(symbol=unit.symbol, long=long, short=short, unit=unit.asset, orders=orders)


def _resting(lot: Lot) -> Decimal:
    return Decimal(0) if lot.entry.in_doubt else lot.committed - lot.open


def _lot(lot: Lot, opened: Routed, now: Millis) -> LotView:
    def base(quantity: Decimal) -> Decimal:
        return lot.market.base_of(quantity, lot.price)

    targets = (order.intent for order in lot.legs(Leg.TARGET) if order.standing)
    return LotView(
        signal_id=lot.id,
        strategy=opened.signal.strategy,
        source=opened.source,
        trailing=lot.terms.trail is not None,
        symbol=lot.market.symbol,
        side=lot.side,
        quantity=base(lot.open),
        price=lot.entry.average_price or lot.entry.intent.price,
        resting=base(_resting(lot)),
        stop_price=lot.stop.intent.price if lot.stop else None,
        targets=tuple(TargetView(price=target.price, quantity=base(target.quantity)) for target in targets),
        target_status=lot.target_status,
        bare_s=seconds(lot.bare.since, now) if lot.bare else None,
        closing=lot.ending.reason if lot.ending else None,
    )


def _unknown(lot: Lot, order: Order, now: Millis) -> UnknownOrder:
    return UnknownOrder(
        signal_id=lot.id,
        client_id=order.id,
        leg=order.leg,
        symbol=lot.market.symbol,
        side=lot.side,
        quantity=lot.market.base_of(order.intent.quantity, lot.price),
        age_s=seconds(order.sent_at, now),
        deadline=moment(order.intent.deadline),
        detail=order.detail,
    )
