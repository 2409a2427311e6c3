"""Endpoints that read orders and fills. Plain and algo orders never see each other, and lists are newest first."""

from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from onceward_services.paper.context import Context
from onceward_services.paper.messages import Json
from onceward_services.paper.okx import shapes
from onceward_services.paper.okx.contracts import is_wanted, market_of
from onceward_services.paper.params import Params
from onceward_services.paper.records import Fill, Order, Payment
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.views import DAY_MS

Row = TypeVar("Row", Order, Fill, Payment)

_IDLE_KEPT_MS = 2 * 3_600_000


def find_plain(context: Context, params: Params, at_ms: int | None) -> Order | None:
    """Of the orders that have had a client id, only the latest is found."""
    symbol, account = market_of(context, params).symbol, context.account
    if "ordId" in params:
        found = [account.order(params.integer("ordId"), at_ms)]
    elif "clOrdId" in params:
        named = account.orders_named(params.text("clOrdId"), conditional=False, at_ms=at_ms)
        found = [each for each in named if each.origin != "trigger"]
    else:
        raise ApiError(51003, "Either client order ID or order ID is required.")
    return next((each for each in found if each and not each.conditional and each.symbol == symbol), None)


def find_algo(context: Context, params: Params, at_ms: int | None) -> Order | None:
    if "algoId" in params:
        found = [context.account.order(params.integer("algoId"), at_ms)]
    else:
        found = [*context.account.orders_named(params.text("algoClOrdId"), conditional=True, at_ms=at_ms)]
    return next((each for each in found if each and _heads_an_algo(each)), None)


def order(context: Context) -> list[Json]:
    found = find_plain(context, context.params, context.seen_at_ms("look_up"))
    if found is None or context.hides(found) or not _is_kept(context, found):
        raise ApiError(51603, "Order does not exist.")
    return [shapes.order(context.account, found, context.skew_ms)]


def algo(context: Context) -> list[Json]:
    at_ms = context.seen_at_ms("look_up")
    found = find_algo(context, context.params, at_ms)
    if found is None:
        raise ApiError(51603, "Order does not exist.")
    return [shapes.algo(context.account, found, context.skew_ms, at_ms)]


def pending(context: Context) -> list[Json]:
    return _plain(context, reversed(context.account.open_orders(context.seen_at_ms("open_orders"))))


def history(context: Context) -> list[Json]:
    context.params.text("instType")
    ended = (each for each in context.account.newest_orders(context.seen_at_ms("look_up")) if not each.is_open)
    kept = (each for each in ended if _is_kept(context, each) and not context.hides(each))
    return _plain(context, (each for each in kept if _is_in_span(context, each.created_ms, 7)))


def pending_algos(context: Context) -> list[Json]:
    at_ms = context.seen_at_ms("open_orders")
    return _algos(context, reversed(context.account.open_orders(at_ms)), at_ms)


def algo_history(context: Context) -> list[Json]:
    if "state" not in context.params and "algoId" not in context.params:
        raise ApiError(50015, "Either parameter state or algoId is required.", status=400)
    at_ms = context.seen_at_ms("look_up")
    return _algos(context, (each for each in context.account.newest_orders(at_ms) if not each.is_open), at_ms)


def fills(context: Context) -> list[Json]:
    context.params.text("instType")
    return _fills(context, days=90)


def recent_fills(context: Context) -> list[Json]:
    return _fills(context, days=3)


def bills(context: Context, days: int) -> list[Json]:
    """Only those of funding are served."""
    context.params.choice("type", {"8": True})
    paid = context.account.newest_payments(context.seen_at_ms("fills"))
    page = _page(context, (each for each in paid if _is_in_span(context, each.time_ms, days)))
    return [shapes.bill(each, context.skew_ms) for each in page]


def _fills(context: Context, days: int) -> list[Json]:
    account, order_id = context.account, context.params.integer("ordId", 0)
    rows = (each for each in account.newest_fills(context.seen_at_ms("fills")) if order_id in (0, each.order_id))
    page = _page(context, (each for each in rows if _is_in_span(context, each.time_ms, days)))
    return [shapes.fill(account, each, context.skew_ms) for each in page]


def _plain(context: Context, orders: Iterable[Order]) -> list[Json]:
    state = context.params.text("state", "")
    rows = (each for each in orders if not each.conditional and state in ("", shapes.state(each)))
    return [shapes.order(context.account, each, context.skew_ms) for each in _page(context, rows)]


def _algos(context: Context, orders: Iterable[Order], at_ms: int | None) -> list[Json]:
    """`ordType` is required, and `trigger` finds neither stops nor targets."""
    params, types = context.params, context.params.text("ordType").split(",")

    def shape(each: Order) -> Json:
        return shapes.algo(context.account, each, context.skew_ms, at_ms)

    def is_asked_for(row: Json) -> bool:
        agrees = all(params.text(name, row[name]) == row[name] for name in ("algoId", "algoClOrdId", "state"))
        return agrees and row["ordType"] in types

    rows = (each for each in orders if _heads_an_algo(each) and is_asked_for(shape(each)))
    return [shape(each) for each in _page(context, rows)]


def _page(context: Context, rows: Iterable[Row]) -> list[Row]:
    """`after` asks for older ids, and `before` for the newer ones that are nearest."""
    params = context.params
    size, ids = (
        params.page_size("limit", 100, 100),
        range(params.integer("before", 0) + 1, params.integer("after", 2**62)),
    )
    wanted = (row for row in rows if row.id in ids and is_wanted(params, row.symbol))
    return list(wanted)[-size:] if "before" in params and "after" not in params else list(islice(wanted, size))


def _heads_an_algo(each: Order) -> bool:
    """An `oco` is two of the engine's orders, under the id of the first."""
    return each.conditional and each.pair_id in (None, each.id)


def _is_kept(context: Context, each: Order) -> bool:
    return each.is_open or bool(each.filled) or context.engine.now_ms() - each.updated_ms <= _IDLE_KEPT_MS


def _is_in_span(context: Context, time_ms: int, days: int) -> bool:
    begin_ms = max(context.params.integer("begin", 0), context.venue_ms - days * DAY_MS)
    return begin_ms <= time_ms + context.skew_ms <= context.params.integer("end", context.venue_ms)
