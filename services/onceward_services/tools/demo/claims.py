"""What onceward said, beside what the venue's ledger shows."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from onceward_infra.settings import Settings
from onceward_schemas.message import plain
from onceward_schemas.result import Reason, Status
from onceward_services.paper.ledger import AccountLedger, Ledger
from onceward_services.paper.records import Order
from onceward_services.tools.demo.story import Exchange
from onceward_services.tools.local.collector import Span
from onceward_services.tools.local.stack import PIPELINE


class DemoCheck(NamedTuple):
    subject: str
    claim: str
    evidence: str
    held: bool


def claims(exchanges: Mapping[str, Exchange], ledger: Ledger, settings: Settings) -> Iterator[DemoCheck]:
    def about(id: str) -> tuple[Exchange, AccountLedger]:
        return exchanges[id], ledger.accounts[exchanges[id].signal.account or ""]

    def promised_s(id: str) -> float:
        return settings.accounts[exchanges[id].signal.account or ""].policy.protect_within_s

    yield from protected(*about("normal"), promised_s("normal"))
    yield _dropped(*about("repost"))
    yield _sent_once(*about("lost-reply"))
    yield from protected(*about("lost-reply"), promised_s("lost-reply"))
    yield _not_placed(*about("lost-request"))
    yield from protected(*about("second-try"), promised_s("second-try"))
    yield _bought(*about("no-stop"))
    yield _closed(*about("no-stop"))


def is_whole(spans: Sequence[Span]) -> bool:
    """One tree, to which every service has added, with the requests for the entry and for its stop."""
    ids = {span.span_id for span in spans}
    roots = [span for span in spans if span.parent_id not in ids]
    services = {span.service.removeprefix("onceward-") for span in spans}
    return (
        len(roots) == 1 and services >= {*PIPELINE} and {span.name for span in spans} >= {"place entry", "place stop"}
    )


def one_trace(exchange: Exchange, spans: Sequence[Span]) -> DemoCheck:
    evidence = f"the collector has {len(spans)} spans of {len({span.service for span in spans})} services"
    held = is_whole(spans) and {result.trace_id for result in exchange.results} == {exchange.trace_id}
    return DemoCheck(exchange.signal.id, "one trace tells it all", evidence, held)


def _bought(exchange: Exchange, ledger: AccountLedger) -> DemoCheck:
    entries, result = ledger.entries(_symbol(exchange)), exchange.last
    said = (result.client_order_id, result.filled, result.average_price) if result else (None, None, None)
    held = [(order.client_id, order.filled, order.average_price) for order in entries] == [said]
    evidence = f"{_count(entries, 'entry')}: {_fills(entries)}"
    claim = f"bought {_number(said[1])} at {_number(said[2])}"
    return DemoCheck(exchange.signal.id, claim, evidence, held and said[1] == exchange.signal.amount)


def protected(exchange: Exchange, ledger: AccountLedger, within_s: float) -> Iterator[DemoCheck]:
    yield _bought(exchange, ledger)
    symbol, result = _symbol(exchange), exchange.last
    position, stops, targets = ledger.position(symbol), ledger.open_stops(symbol), ledger.open_targets(symbol)
    stop_price = result.stop_price if result else None
    bare_s = sum(span.seconds for span in ledger.bare_spans() if span.symbol == symbol)
    yield DemoCheck(
        exchange.signal.id,
        f"{_status(exchange)}, stop at {_number(stop_price)}",
        f"{_count(stops, 'stop')}: {_levels(stops)}, after {bare_s:.2f} s",
        _ended(exchange, Status.PROTECTED)
        and [(stop.quantity, stop.trigger_price, stop.reduces) for stop in stops] == [(position, stop_price, True)]
        and bare_s <= within_s,
    )
    target_status = result.target_status if result else None
    yield DemoCheck(
        exchange.signal.id,
        f"target {target_status}",
        f"{_count(targets, 'target')}: {_levels(targets)}",
        target_status == "placed" and [target.quantity for target in targets] == [position],
    )


def _dropped(exchange: Exchange, ledger: AccountLedger) -> DemoCheck:
    requests = [request for request in ledger.requests_for("entry") if request.symbol == _symbol(exchange)]
    since = [request for request in requests if request.arrived_ms >= exchange.sent_s * 1000]
    held = _ended(exchange, Status.DUPLICATE, Reason.WITHIN_WINDOW) and not since
    return DemoCheck(exchange.signal.id, _status(exchange), f"{_count(since, 'request')} for an entry", held)


def _sent_once(exchange: Exchange, ledger: AccountLedger) -> DemoCheck:
    requests = [request for request in ledger.requests_for("entry") if request.symbol == _symbol(exchange)]
    replies = [request for request in requests if request.status is not None]
    held = len(requests) == 1 and not replies and any(result.status is Status.UNKNOWN for result in exchange.results)
    evidence = f"{_count(requests, 'request')}, {_count(replies, 'reply')}"
    return DemoCheck(exchange.signal.id, "unknown at first, never resent", evidence, held)


def _not_placed(exchange: Exchange, ledger: AccountLedger) -> DemoCheck:
    client_id = exchange.last.client_order_id if exchange.last else None
    requests = [request for request in ledger.requests_for("entry") if request.client_id == client_id]
    orders = [order for order in ledger.orders if order.client_id == client_id]
    held = _ended(exchange, Status.NOT_PLACED, Reason.TIMEOUT) and len(requests) == 1 and not orders
    evidence = f"{_count(requests, 'request')} lost, {_count(orders, 'order')}"
    return DemoCheck(exchange.signal.id, _status(exchange), evidence, held)


def _closed(exchange: Exchange, ledger: AccountLedger) -> DemoCheck:
    symbol = _symbol(exchange)
    position, left = ledger.position(symbol), ledger.open_orders(symbol)
    bare_s = sum(span.seconds for span in ledger.bare_spans() if span.symbol == symbol)
    held = _ended(exchange, Status.CLOSED, Reason.UNPROTECTED) and bool(ledger.closes(symbol))
    evidence = f"position {plain(position)} after {bare_s:.2f} s, {_count(left, 'order')} left"
    return DemoCheck(exchange.signal.id, _status(exchange), evidence, held and not position and not left)


def _ended(exchange: Exchange, status: Status, reason: Reason | None = None) -> bool:
    return exchange.last is not None and (exchange.last.status, exchange.last.reason) == (status, reason)


def _status(exchange: Exchange) -> str:
    if exchange.last is None:
        return "no result"
    return f"{exchange.last.status} ({exchange.last.reason})" if exchange.last.reason else exchange.last.status


def _symbol(exchange: Exchange) -> str:
    return exchange.signal.symbol.partition(":")[0].replace("/", "")


def _count(things: Sequence[object], noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{len(things) or 'no'} {noun if len(things) < 2 else plural}"


def _number(number: Decimal | None) -> str:
    return "nothing" if number is None else plain(number)


def _fills(orders: Sequence[Order]) -> str:
    return ", ".join(f"{plain(order.filled)} at {plain(order.average_price)}" for order in orders)


def _levels(orders: Sequence[Order]) -> str:
    return ", ".join(f"{plain(order.quantity)} at {_number(order.trigger_price or order.price)}" for order in orders)
