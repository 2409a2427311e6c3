"""What needs a person. Like orders, alerts are compared with what should be there, so each fires and ends once."""

from collections.abc import Iterator

from onceward_schemas.event import Alert, AlertCode, Leg, TopicFault
from onceward_schemas.message import ms, plain
from onceward_schemas.result import Reason
from onceward_schemas.units import Unit
from onceward_services.book.decide.context import Plan
from onceward_services.book.fold.outages import describe_mismatch
from onceward_services.book.model.lot import LOOK_FOR_ABSENT_MS, Lot, exit_name, is_past_liquidation
from onceward_services.book.model.order import State
from onceward_services.book.model.state import Book

SKEW_MS = 1_000
CANCELS_BEFORE_ALERT = 4
TOPIC_FAULT_MS = 3_600_000
"""How long a fault that holds no entries is alerted on."""
STAYS_UP = (AlertCode.CLOSED_UNPROTECTED, AlertCode.LATE_FIND)
"""These tell of something that has happened, so they outlast the lot, for as long as an absent order is watched."""

Cause = tuple[AlertCode, str, str]
"""An alert's code, subject and detail."""


def plan_alerts(plan: Plan, book: Book, of_lots: list[Cause]) -> None:
    causes = [*_of_account(plan, book), *of_lots]
    wanted = {f"{code} {subject}": (code, subject, detail) for code, subject, detail in causes}
    for key, (code, subject, detail) in wanted.items():
        if key not in book.alerts:
            plan.events.append(Alert(code=code, subject=subject, detail=detail))
    for key, alert in book.alerts.items():
        signal_state = book.signals.get(alert.subject) if alert.code in STAYS_UP else None
        if key not in wanted and (not signal_state or plan.due(signal_state.changed_at + LOOK_FOR_ABSENT_MS)):
            plan.events.append(alert.model_copy(update={"firing": False}))


def _of_account(plan: Plan, book: Book) -> Iterator[Cause]:
    policy = plan.context.policy
    if restriction := book.restriction:
        code = AlertCode.HALTED if restriction.reason is Reason.HALTED else AlertCode.MANAGE_ONLY
        yield code, "", f"{restriction.detail} To trade again: onceward resume --account {book.account}"
    if book.objection:
        yield AlertCode.UNSAFE_KEY, "", book.objection
    if plan.context.key_fault:
        yield AlertCode.NO_KEY, "", plan.context.key_fault
    if book.intrusion and policy.exclusive:
        remedy = f"Once nothing else trades it: onceward resume --account {book.account}"
        detail = f"{book.intrusion} The account is marked `exclusive`, but its position is read before entries again."
        yield AlertCode.NOT_EXCLUSIVE, "", f"{detail} {remedy}"
    for symbol, detail in book.oversold.items():
        yield AlertCode.OVERSOLD, symbol, detail
    for at, fault in book.topic_faults:
        if fault.holds or not plan.due(at + TOPIC_FAULT_MS):
            yield _of_a_topic(fault)
    outage = book.outage
    is_unreadable = book.has_a_lasting_outage and plan.context.has_key
    if outage and is_unreadable and plan.due(outage.since + ms(policy.protect_within_s)):
        code = AlertCode.NO_RECONCILER if outage.cause is Reason.NO_RECONCILER else AlertCode.UNREACHABLE
        yield code, "", outage.detail
    if book.synced and plan.context.overdue_sweep:
        yield AlertCode.SWEEP_OVERDUE, "", plan.context.overdue_sweep
    if plan.context.stream == "silent" and any(lot.committed for lot in book.lots()):
        detail = "The order stream does not tell of this account's orders, so only sweeps notice a change to its stops."
        yield AlertCode.STREAM_SILENT, "", detail
    if abs(skew := plan.context.clock_skew_ms) > SKEW_MS:
        where = "behind" if skew > 0 else "ahead of"
        yield (
            AlertCode.CLOCK_SKEW,
            "",
            f"Our clock is {abs(skew) / 1000:.1f} s {where} the venue's. Requests allow for it.",
        )
    for symbol, symbol_state in book.symbols.items():
        for side, price in symbol_state.liquidation_prices.items():
            for lot in book.lots(symbol, side):
                if lot.open and is_past_liquidation(stop := lot.stop_price(), side, price):
                    detail = f"The venue would liquidate the {side} on {symbol} at {plain(price)}"
                    yield AlertCode.LIQUIDATION_FIRST, lot.id, f"{detail}, before its stop at {plain(stop)}."
        if not symbol_state.listed and any(lot.committed for lot in book.lots(symbol)):
            yield AlertCode.DELISTED, symbol, f"{symbol} is no longer listed. Settle its lots with `onceward resolve`."
        elif symbol_state.mismatch is not None and plan.due(
            symbol_state.mismatch_since + 2 * ms(policy.absent_after_s)
        ):
            mismatch = describe_mismatch(book, symbol, symbol_state.mismatch)
            yield AlertCode.UNEXPLAINED_POSITION, symbol, f"{mismatch} No fill explains it; the stops stay."


def _of_a_topic(fault: TopicFault) -> Cause:
    if fault.offset is None:
        return AlertCode.TOPIC_REPLACED, fault.topic, fault.detail
    return AlertCode.UNREADABLE_RECORD, f"{fault.topic}[{fault.partition}] offset {fault.offset}", fault.detail


def causes_of_lot(plan: Plan, lot: Lot) -> Iterator[Cause]:
    policy, unit = plan.context.policy, Unit.of(lot.market)
    name = f"{lot.side} {unit.size_on_symbol(lot.open)}"
    within = ms(policy.protect_within_s)
    if lot.bare and plan.due(lot.bare.since + within):
        yield AlertCode.BARE_POSITION, lot.id, f"{name} has no confirmed stop. {lot.tries_at(Leg.STOP).detail}".strip()
    if lot.is_dust and not lot.stop and lot.entry.settled and lot.market.settle:
        yield AlertCode.BARE_POSITION, lot.id, f"{name} is too small for any order. Close it at the venue."
    if lot.ending and lot.open and not lot.is_dust and plan.due(lot.close_asked_at + 3 * within):
        yield AlertCode.CLOSE_FAILING, lot.id, f"{name} is still open. {lot.tries_at(Leg.CLOSE).detail}".strip()
    if lot.ending and lot.ending.reason is Reason.UNPROTECTED and lot.open:
        yield AlertCode.CLOSED_UNPROTECTED, lot.id, f"{name} is being closed. {lot.ending.detail}"
    if lot.found_late_at is not None and not plan.due(lot.found_late_at + LOOK_FOR_ABSENT_MS):
        yield AlertCode.LATE_FIND, lot.id, f"An order on {lot.market.symbol} that was judged absent has shown up."
    if lot.unproven:
        detail = f"{unit.symbol} grew by {unit.size(lot.presumed)} while its entry is unknown. It is protected as ours."
        yield AlertCode.UNEXPLAINED_POSITION, lot.id, detail
    for name_of_exit, tries in lot.tries.items():
        if (
            name_of_exit != exit_name(Leg.STOP)
            and tries.failures
            and lot.open
            and plan.due(tries.first_failed_at + within)
        ):
            code = AlertCode.CLOSE_FAILING if name_of_exit == exit_name(Leg.CLOSE) else AlertCode.TARGET_FAILING
            yield code, lot.id, f"{name}: {tries.detail}"
    for order in lot.orders():
        if order.cancels >= CANCELS_BEFORE_ALERT and not order.settled and order.state is not State.UNKNOWN:
            yield AlertCode.CANCEL_FAILING, lot.id, f"The {order.leg} {order.id} could not be cancelled."
        overdue = order.intent.deadline + 2 * ms(policy.absent_after_s)
        if order.leg in (Leg.ENTRY, Leg.CLOSE) and order.in_doubt and plan.due(overdue):
            yield (
                AlertCode.UNKNOWN_ORDER,
                lot.id,
                f"The {order.leg} {order.id} on {lot.market.symbol} is still unknown.",
            )
