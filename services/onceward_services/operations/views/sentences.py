"""A sentence for each event of the journal."""

from decimal import Decimal
from typing import assert_never

from onceward_schemas import event as e
from onceward_schemas.booking import Booked, Funded, FundingRead
from onceward_schemas.control import Command
from onceward_schemas.message import plain
from onceward_schemas.units import Unit
from onceward_schemas.venue import OrderReport
from onceward_services.book.model.profit import rounded
from onceward_services.operations.views.wording import describe_level, describe_signal

OrderEvent = e.Cleared | e.Cancel | e.Evidence | e.Absent
TargetEvent = e.Watched | e.Reached
LotEvent = (
    e.Ending
    | e.Cut
    | e.StopMoved
    | e.TargetsMoved
    | e.Withdrawn
    | e.Trailed
    | e.Adopted
    | e.Refiltered
    | e.Presumed
    | e.Shrunk
    | e.Dusted
    | Booked
    | Funded
    | e.Located
    | e.Oversold
    | TargetEvent
)
SymbolEvent = e.Doubted | e.Squared | e.Measured | e.Margined | e.Listed
SteeringEvent = e.Restricted | e.Intruded | e.Commanded | e.ControlSeen | e.TopicFault
AccountEvent = (
    e.Interrupted | e.Synced | e.ClockStepped | e.Vetted | e.OutageReport | e.Alert | FundingRead | SteeringEvent
)


def sentence(event: e.Event, unit: Unit, order: str = "order") -> str:
    """`unit` is that of the event's symbol. `order` names the order that it is about, such as "stop"."""
    if isinstance(event, e.Received):
        repeat = f" It repeats signal {event.duplicate_of} within the dedup window." if event.duplicate_of else ""
        overtook = " It has overtaken the signals that are queued ahead of it." if event.overtook else ""
        return f"Received: {describe_signal(event.routed.signal)}.{repeat}{overtook}"
    if isinstance(event, e.Chained):
        return f"The alert takes its strategy from {plain(event.step.before)} to {plain(event.step.after)}."
    if isinstance(event, e.Noted):
        return event.detail
    if isinstance(event, e.CaughtUp):
        return "The signals that were queued ahead of it have arrived."
    if isinstance(event, e.Refused):
        return f"Nothing is sent for it. {event.detail}"
    if isinstance(event, e.Intent):
        return _of_intent(event, unit)
    if isinstance(event, OrderEvent):
        return _of_order(event, unit, order)
    if isinstance(event, LotEvent):
        return _of_lot(event, unit)
    return _of_symbol(event, unit) if isinstance(event, SymbolEvent) else _of_account(event)


def describe_order(intent: e.Intent, unit: Unit) -> str:
    what = f"{intent.side} {unit.size_on_symbol(intent.quantity)}"
    if intent.leg is e.Leg.ENTRY:
        return f"a {'limit' if intent.price else 'market'} entry for {what}{_at(intent.price)}"
    return f"a {intent.leg} for {what}{_at(intent.price)}"


def describe_command(command: Command) -> str:
    outcome = f" as {command.outcome.replace('_', ' ')}" if command.outcome else ""
    return f"{command.verb}{outcome} by {command.by}" + (f" ({command.note})" if command.note else "")


def _of_intent(intent: e.Intent, unit: Unit) -> str:
    order = f"{describe_order(intent, unit)}, as {intent.client_id}"
    if intent.is_held:
        return f"Holding {order}, until its stop is confirmed."
    if intent.again:
        return f"Sending {order}, again. The venue refuses the id if an earlier try stands."
    return f"Sending {order}, ahead of the fill." if intent.early else f"Sending {order}."


def _at(price: Decimal | None) -> str:
    return f" at {plain(price)}" if price else ""


def _state(report: OrderReport, unit: Unit) -> str:
    filled = f"{unit.size(report.filled)}{_at(report.average_price)}"
    if report.state == "filled":
        return f"filled, {filled}"
    state = "cancelled or expired" if report.state == "ended" else report.state
    return f"{state}, with {filled} filled" if report.filled else state


def _of_order(event: OrderEvent, unit: Unit, order: str) -> str:
    match event:
        case e.Cleared():
            return f"Sending the {order}."
        case e.Cancel():
            return f"Cancelling the {order}."
        case e.Ack():
            stop = f" {sentence(event.first_stop, unit)}" if event.first_stop else ""
            return f"The venue accepted the {order}: {_state(event.report, unit)}.{stop}"
        case e.Reject():
            return f"The {order} was {'refused' if event.code else 'never sent'}. {event.detail}"
        case e.Unknown():
            return f"The outcome of the {order} is unknown. {event.detail}"
        case e.Found():
            source = "The venue shows" if event.report.venue_id else "A person has settled"
            return f"{source} the {order} as {_state(event.report, unit)}."
        case e.Missing():
            return f"A look-up did not find the {order}. Reads can lag, so that alone proves nothing."
        case e.Absent(reason=None):
            return f"The {order} is absent: its deadline is long past, and the venue has no trace of it."
        case e.Absent():
            return f"The {order} is taken as absent, on a person's word."
        case _:
            assert_never(event)


def _of_lot(event: LotEvent, unit: Unit) -> str:
    match event:
        case e.Ending():
            return f"The lot of signal {event.lot} is to be closed. {event.detail}"
        case e.Cut():
            return f"Signal {event.signal_id} closes {unit.size(event.quantity)} of the lot of signal {event.lot}."
        case e.StopMoved():
            return f"Signal {event.signal_id} wants the stop of signal {event.lot} {describe_level(event.level)}."
        case e.TargetsMoved():
            levels = " and ".join(describe_level(target.level) for target in event.targets)
            return f"Signal {event.signal_id} wants the targets of signal {event.lot} {levels}."
        case e.Withdrawn():
            return f"What is left of the entry of signal {event.lot} is to be cancelled."
        case e.Trailed():
            stop = f"goes to {plain(event.stop)}" if event.stop else "waits for its turn to move"
            return f"The best price since the fill is {plain(event.best_price)}. The trailing stop {stop}."
        case e.Adopted(entry=entry):
            return f"A foreign {entry.side} of {unit.size(entry.quantity)} is now the lot of signal {event.lot}."
        case e.Refiltered(market=market):
            step = unit.size(market.step)
            return f"The venue changed {market.symbol}: its step is {step}, its tick {plain(market.tick)}."
        case e.Watched(targets=()):
            return f"The targets of signal {event.lot} can rest at the venue again."
        case e.Watched():
            numbers = ", ".join(str(index + 1) for index in event.targets)
            return f"Targets of signal {event.lot} that are watched, and do not rest at the venue: {numbers}."
        case e.Reached():
            return f"The price has reached target {event.target + 1} of signal {event.lot}."
        case e.Located():
            return f"The lot of signal {event.lot} is on the account that the config now names."
        case e.Oversold():
            return event.detail
        case e.Dusted():
            dust = unit.size(event.quantity)
            return f"{dust} of the lot of signal {event.lot} is too small to sell. It stays as dust."
        case Booked():
            fees = " and ".join(f"{plain(rounded(fee.amount))} {fee.asset}" for fee in event.fees) or "none"
            fills = f"{unit.size(event.quantity)} at {plain(event.average_price)}"
            return f"Booked from the venue's fills: {fills}. Fees: {fees}."
        case Funded():
            return f"Funding: {'paid' if event.amount < 0 else 'received'} {plain(abs(event.amount))} {event.asset}."
        case e.Presumed() if event.quantity:
            growth = unit.size(event.quantity)
            return f"The position grew by {growth}, which nothing else explains. It is protected as ours."
        case e.Presumed():
            return "The growth of the position is no longer taken as ours."
        case e.Shrunk():
            return f"The lot of signal {event.lot} lost {unit.size(event.quantity)}{_at(event.price)}. {event.detail}"
        case _:
            assert_never(event)


def _of_symbol(event: SymbolEvent, unit: Unit) -> str:
    match event:
        case e.Doubted(held=held) if held is not None:
            return f"{event.symbol} is {unit.position(held)} at the venue, which no fill explains."
        case e.Doubted():
            return f"The position on {event.symbol} differs from the book. Entries wait while its fills are read."
        case e.Squared():
            orders = f", with {len(event.foreign_orders)} open orders" if event.foreign_orders else ""
            return f"The book and the venue agree on {event.symbol}. Foreign: {unit.position(event.foreign)}{orders}."
        case e.Measured():
            return f"One contract of {event.unit.symbol} is {event.unit.size(Decimal(1))}."
        case e.Margined():
            sides = [f"the {side} at {plain(price)}" for side, price in event.liquidation_prices.items()]
            return (
                f"On {event.symbol} the venue would liquidate {' and '.join(sides) or 'nothing at any price nearby'}."
            )
        case e.Listed():
            return f"{event.symbol} is {'listed again' if event.listed else 'no longer listed'}."
        case _:
            assert_never(event)


def _of_account(event: AccountEvent) -> str:
    match event:
        case e.Interrupted():
            return f"An outage: entries wait until the account has been read again. {event.detail}"
        case e.Synced():
            return "The account has been read again: open orders, fills, balance and positions."
        case e.ClockStepped(by_ms=0):
            return "The venue's clock has been read. Timers that this machine's had set too late start now."
        case e.ClockStepped():
            return f"The venue's clock has stepped by {event.by_ms / 1000:+.1f} s. Timers run on as they were."
        case e.Vetted():
            return event.objection or "The key and its account are safe to trade again."
        case e.OutageReport():
            sent = len(event.repairs) or len(event.orders) + len(event.cancels)
            counts = f"Differences: {len(event.differences)}. Orders sent: {sent}."
            return f"The outage lasted {(event.until - event.since) / 1000:.1f} s. {counts}"
        case e.Restricted() | e.TopicFault():
            return event.detail
        case e.Intruded():
            return f"{event.detail} The account no longer counts as exclusive."
        case FundingRead():
            return "The account's funding has been read."
        case e.ControlSeen():
            return "Commands are read from the start of `control`."
        case e.Commanded():
            return f"Command: {describe_command(event.command)}."
        case e.Alert():
            return f"Alert {event.code}: {event.detail}" if event.firing else f"Alert {event.code} is over."
        case _:
            assert_never(event)
