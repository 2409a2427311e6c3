"""What needs a person. Like orders, alerts are compared with what should be there, so each fires and ends once."""

from collections.abc import Iterator

from onceward_schemas.event import Alert, AlertCode, Leg, TopicFault
from onceward_schemas.message import plain
from onceward_schemas.result import Reason
from onceward_services.book.checks import is_past_liquidation
from onceward_services.book.lot import WATCH_MS, Lot
from onceward_services.book.order import State
from onceward_services.book.outages import describe
from onceward_services.book.sight import Plan, ms
from onceward_services.book.state import Book

SKEW_MS = 1_000
CANCELS = 4
TOPIC_FAULT_MS = 3_600_000
"""How long a fault that holds no entries is alerted on."""
STAYS_UP = (AlertCode.CLOSED_UNPROTECTED, AlertCode.LATE_FIND)
"""These tell of something that has happened, so they outlast the lot, for as long as an absent order is watched."""

Cause = tuple[AlertCode, str, str]


def plan_alerts(steps: Plan, book: Book, of_lots: list[Cause]) -> None:
    causes = [*_of_account(steps, book), *of_lots]
    wanted = {f"{code} {subject}": (code, subject, detail) for code, subject, detail in causes}
    for key, (code, subject, detail) in wanted.items():
        if key not in book.alerts:
            steps.events.append(Alert(code=code, subject=subject, detail=detail))
    for key, alert in book.alerts.items():
        ticket = book.tickets.get(alert.subject) if alert.code in STAYS_UP else None
        if key not in wanted and (not ticket or steps.due(ticket.changed_at + WATCH_MS)):
            steps.events.append(alert.model_copy(update={"firing": False}))


def _of_account(steps: Plan, book: Book) -> Iterator[Cause]:
    policy = steps.sight.policy
    if restriction := book.restriction:
        code = AlertCode.HALTED if restriction.reason is Reason.HALTED else AlertCode.MANAGE_ONLY
        yield code, "", f"{restriction.detail} To trade again: onceward resume --account {book.account}"
    if book.objection:
        yield AlertCode.UNSAFE_KEY, "", book.objection
    if steps.sight.key_fault:
        yield AlertCode.NO_KEY, "", steps.sight.key_fault
    for symbol, detail in book.oversold.items():
        yield AlertCode.OVERSOLD, symbol, detail
    for at, fault in book.topic_faults:
        if fault.holds or not steps.due(at + TOPIC_FAULT_MS):
            yield _of_a_topic(fault)
    outage = book.outage
    unread = not book.synced and outage and outage.cause is not Reason.OWNER_CHANGED
    if outage and unread and steps.sight.has_key and steps.due(outage.since + ms(policy.protect_within_s)):
        code = AlertCode.NO_RECONCILER if outage.cause is Reason.NO_RECONCILER else AlertCode.UNREACHABLE
        yield code, "", outage.detail
    if abs(skew := steps.sight.clock_skew_ms) > SKEW_MS:
        where = "behind" if skew > 0 else "ahead of"
        yield (
            AlertCode.CLOCK_SKEW,
            "",
            f"Our clock is {abs(skew) / 1000:.1f} s {where} the venue's. Requests allow for it.",
        )
    for symbol, holding in book.holdings.items():
        for side, price in holding.liquidation_prices.items():
            for lot in book.lots(symbol, side):
                if lot.open and is_past_liquidation(stop := lot.stop_price(), side, price):
                    detail = f"The venue would liquidate the {side} on {symbol} at {plain(price)}"
                    yield AlertCode.LIQUIDATION_FIRST, lot.id, f"{detail}, before its stop at {plain(stop)}."
        if not holding.listed and any(lot.committed for lot in book.lots(symbol)):
            yield AlertCode.DELISTED, symbol, f"{symbol} is no longer listed. Settle its lots with `onceward resolve`."
        elif holding.mismatch is not None and steps.due(holding.mismatch_since + 2 * ms(policy.absent_after_s)):
            sides = f"{describe(holding.mismatch)} at the venue, and {describe(book.expected(symbol))} in the book"
            yield AlertCode.UNEXPLAINED_POSITION, symbol, f"{symbol} is {sides}. No fill explains it; the stops stay."


def _of_a_topic(fault: TopicFault) -> Cause:
    if fault.offset is None:
        return AlertCode.TOPIC_REPLACED, fault.topic, fault.detail
    return AlertCode.UNREADABLE_RECORD, f"{fault.topic}[{fault.partition}] offset {fault.offset}", fault.detail


def causes_of_lot(steps: Plan, lot: Lot) -> Iterator[Cause]:
    policy, name = steps.sight.policy, f"{lot.side} {plain(lot.open)} {lot.market.symbol}"
    within = ms(policy.protect_within_s)
    if lot.bare and steps.due(lot.bare.since + within):
        yield AlertCode.BARE_POSITION, lot.id, f"{name} has no confirmed stop. {lot.tries_at('stop').detail}".strip()
    if lot.is_dust and not lot.stop and lot.entry.settled and lot.market.settle:
        yield AlertCode.BARE_POSITION, lot.id, f"{name} is too small for any order. Close it at the venue."
    if lot.ending and lot.open and not lot.is_dust and steps.due(lot.close_asked_at + 3 * within):
        yield AlertCode.CLOSE_FAILING, lot.id, f"{name} is still open. {lot.tries_at('close').detail}".strip()
    if lot.ending and lot.ending.reason is Reason.UNPROTECTED and lot.open:
        yield AlertCode.CLOSED_UNPROTECTED, lot.id, f"{name} is being closed. {lot.ending.detail}"
    if lot.found_late_at is not None and not steps.due(lot.found_late_at + WATCH_MS):
        yield AlertCode.LATE_FIND, lot.id, f"An order on {lot.market.symbol} that was judged absent has shown up."
    if lot.unproven:
        detail = (
            f"{lot.market.symbol} grew by {plain(lot.presumed)} while its entry is unknown. It is protected as ours."
        )
        yield AlertCode.UNEXPLAINED_POSITION, lot.id, detail
    for slot, tries in lot.tries.items():
        if slot != "stop" and tries.failures and lot.open and steps.due(tries.first_failed_at + within):
            code = AlertCode.CLOSE_FAILING if slot == "close" else AlertCode.TARGET_FAILING
            yield code, lot.id, f"{name}: {tries.detail}"
    for order in lot.orders():
        if order.cancels >= CANCELS and not order.settled and order.state is not State.UNKNOWN:
            yield AlertCode.CANCEL_FAILING, lot.id, f"The {order.leg} {order.id} could not be cancelled."
        overdue = order.intent.deadline + 2 * ms(policy.absent_after_s)
        if order.leg in (Leg.ENTRY, Leg.CLOSE) and order.in_doubt and steps.due(overdue):
            yield (
                AlertCode.UNKNOWN_ORDER,
                lot.id,
                f"The {order.leg} {order.id} on {lot.market.symbol} is still unknown.",
            )
