"""Endpoints that read the transaction log."""

from datetime import UTC, datetime

from onceward_services.paper.messages import Json
from onceward_services.paper.oanda.account_view import AccountView
from onceward_services.paper.oanda.errors import no_such
from onceward_services.paper.params import BadParam

_MOST = 1000


def one(view: AccountView) -> Json:
    found, at_ms = view.log.numbered(view.params.text("specifier")), view.context.seen_at_ms("fills")
    if found is None or found.id > view.log.last_id(at_ms):
        raise no_such("Transaction", "NO_SUCH_TRANSACTION")
    return view.reply({"transaction": view.transaction(found)}, at_ms)


def since_id(view: AccountView) -> Json:
    """`lastTransactionID` is the account's last, which a full page falls short of."""
    after = view.params.integer("id")
    return _between(view, after + 1, after + _MOST)


def id_range(view: AccountView) -> Json:
    first, last = view.params.integer("from"), view.params.integer("to")
    if not 1 <= first <= last < first + _MOST:
        raise BadParam("to" if first else "from")
    return _between(view, first, last)


def pages(view: AccountView) -> Json:
    """The addresses of the id ranges that cover a time."""
    params, request, at_ms = view.params, view.context.call.request, view.context.seen_at_ms("fills")
    size, now_ms = params.page_size("pageSize", 100, _MOST), view.context.engine.now_ms()
    from_ms, to_ms = _time_ms(view, "from", 0), _time_ms(view, "to", now_ms)
    first, last = view.log.last_id(from_ms - 1) + 1, min(view.log.last_id(to_ms), view.log.last_id(at_ms))
    address = f"http://{request.header('Host')}{request.path}/idrange"
    types = f"&type={params.text('type')}" if "type" in params else ""
    links = [f"{address}?from={at}&to={min(at + size - 1, last)}{types}" for at in range(first, last + 1, size)]
    span = {"from": view.time(from_ms), "to": view.time(to_ms)}
    return view.reply({**span, "pageSize": size, "count": max(0, last - first + 1), "pages": links}, at_ms)


def _between(view: AccountView, first: int, last: int) -> Json:
    at_ms, types = view.context.seen_at_ms("fills"), view.params.text("type", "")
    known = view.log.transactions[first - 1 : min(last, view.log.last_id(at_ms))]
    # A fault that makes an order vanish takes its transactions with it.
    kept = (each for each in known if each.order_id is None or view.account.order(each.order_id))
    shown = [view.transaction(each) for each in kept if not types or each.details["type"] in types.split(",")]
    return view.reply({"transactions": shown}, at_ms)


def _time_ms(view: AccountView, name: str, default_ms: int) -> int:
    """On the true clock, from RFC 3339 or from seconds."""
    if name not in view.params:
        return default_ms
    text = view.params.text(name)
    try:
        given = datetime.fromisoformat(text) if "T" in text else datetime.fromtimestamp(float(text), UTC)
        return round(given.timestamp() * 1000) - view.context.skew_ms
    except (ValueError, OverflowError, OSError):
        raise BadParam(name) from None
