"""How OANDA's replies are read. A reply to a write is a few transactions, the same that its log holds."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from onceward_schemas.event import Reject
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_schemas.symbols import symbol_key
from onceward_schemas.values import EPOCH
from onceward_schemas.venue import Fill, Funding, Market, OrderReport
from onceward_services.venues.adapter import Pushback, forced, nameless, optional, reason_for
from onceward_services.venues.rows import read_order
from onceward_services.venues.transport import unreadable
from onceward_services.venues.transport.wire import Reply

Row = dict[str, Any]

REFUSALS: dict[Reason, tuple[str, ...]] = {
    Reason.MARKET_CLOSED: (
        *("MARKET_HALTED", "INSTRUMENT_BID_HALTED", "INSTRUMENT_ASK_HALTED"),
        *("INSTRUMENT_NOT_TRADEABLE", "INSTRUMENT_PRICE_UNKNOWN", "INSTRUMENT_UNKNOWN"),
    ),
    Reason.INSUFFICIENT_FUNDS: ("INSUFFICIENT_MARGIN",),
    Reason.STALE_FILTERS: ("UNITS_PRECISION_EXCEEDED", "UNITS_LIMIT_EXCEEDED", "PRICE_PRECISION_EXCEEDED"),
    Reason.WOULD_TRIGGER: ("STOP_LOSS_ON_FILL_LOSS",),
    Reason.NOTHING_TO_REDUCE: ("TRADE_DOESNT_EXIST", "NO_SUCH_TRADE", "CLOSE_TRADE_UNITS_EXCEED_TRADE_SIZE"),
}
"""The reasons with a name of their own. Any other that the venue gives for refusing an order is as definite."""

REFUSING_STATUSES = {
    400: Reason.VENUE_REFUSED,
    401: Reason.BAD_KEY,
    403: Reason.BAD_KEY,
    404: Reason.VENUE_REFUSED,
    429: Reason.BANNED,
}
"""With the venue's own error body. A 5xx is unknown, and so is a proxy's page with any status."""

NOT_REFUSALS = (
    *("CLIENT_ORDER_ID_ALREADY_EXISTS", "CLIENT_TRADE_ID_ALREADY_EXISTS"),
    *("STOP_LOSS_ON_FILL_CLIENT_ORDER_ID_ALREADY_EXISTS", "INTERNAL_SERVER_ERROR"),
)
"""An order with this id does exist, or may."""

FINANCED = "positionFinancings"
MILLISECOND = timedelta(milliseconds=1)


def millis(time: str) -> Millis:
    return (datetime.fromisoformat(time) - EPOCH) // MILLISECOND


def rfc3339(at: Millis) -> str:
    return f"{EPOCH + at * MILLISECOND:%Y-%m-%dT%H:%M:%S.%fZ}"


def _is_error(reply: Reply) -> bool:
    return isinstance(reply.body, dict) and "errorMessage" in reply.body


def explain(reply: Reply) -> str:
    if not _is_error(reply):
        return unreadable.quote(reply)
    return f"The venue answered {reply.body.get('errorCode') or reply.status}: {str(reply.body['errorMessage'])[:200]}"


def answer(reply: Reply) -> Row:
    if reply.status not in (200, 201) or not isinstance(reply.body, dict):
        raise ValueError("not an answer")
    return reply.body


def rows(reply: Reply, name: str) -> list[Row]:
    if not isinstance(listed := answer(reply)[name], list):
        raise TypeError("not a list")
    return listed


def is_not_found(reply: Reply) -> bool:
    return reply.status == 404 and _is_error(reply)


def transactions_in(reply: Reply) -> list[Row]:
    return [row for name, row in reply.body.items() if name.endswith("Transaction")]


def refusal(reply: Reply, client_id: str) -> Reject | None:
    if reply.status not in REFUSING_STATUSES or not _is_error(reply):
        return None
    reasons = [row.get("rejectReason") for row in transactions_in(reply)]
    code = str(next(filter(None, [*reasons, reply.body.get("errorCode")]), reply.status))
    reason = reason_for(code, REFUSALS) or REFUSING_STATUSES[reply.status]
    return (
        None if code in NOT_REFUSALS else Reject(client_id=client_id, reason=reason, detail=explain(reply), code=code)
    )


def stillborn(log: Sequence[Row], report: OrderReport) -> Reject | None:
    """201 says only that an order was created. The same reply can cancel it, as when the market is closed."""
    if report.state != "ended" or report.filled:
        return None
    [code] = (row["reason"] for row in log if row["type"] == "ORDER_CANCEL" and row["orderID"] == report.venue_id)
    if code in NOT_REFUSALS:
        raise ValueError("not a refusal")
    reason, detail = reason_for(code, REFUSALS) or Reason.VENUE_REFUSED, f"The venue cancelled it at once: {code}."
    return Reject(client_id=report.client_id, reason=reason, detail=detail, code=code)


def blames_key(reply: Reply) -> bool:
    return REFUSING_STATUSES.get(reply.status) is Reason.BAD_KEY


def blames_clock(reply: Reply) -> bool:
    return False


def pushback(reply: Reply, now: Millis) -> Pushback | None:
    return (
        Pushback(whole_address=True, until=reply.retry_at(now), cause=explain(reply)) if reply.status == 429 else None
    )


def market(row: Row) -> Market:
    base, quote = row["name"].rsplit("_", 1)
    return Market(
        key=symbol_key(row["name"]),
        symbol=f"{base}/{quote}",
        id=row["name"],
        quote=quote,
        step=Decimal(10) ** -row["tradeUnitsPrecision"],
        min_quantity=row["minimumTradeSize"],
        max_quantity=optional(row["maximumOrderUnits"]),
        tick=Decimal(10) ** -row["displayPrecision"],
        pip=Decimal(10) ** row["pipLocation"],
    )


class Trade(NamedTuple):
    id: str
    closed_by: int = 0
    """The transaction that took the last of it."""
    closed_at: Millis = 0


def trade(row: Row) -> Trade:
    if row["state"] != "CLOSED":
        return Trade(row["id"])
    return Trade(row["id"], max(map(int, row["closingTransactionIDs"])), millis(row["closeTime"]))


def name_of(row: Row) -> str:
    return str(row.get("clientExtensions", {}).get("id") or nameless(row["id"]))


def pending(order: Row, units: str) -> OrderReport:
    quantity = abs(Decimal(units))
    return OrderReport(
        client_id=name_of(order),
        venue_id=order["id"],
        state="open",
        quantity=quantity,
        trigger_price=order.get("price") if "tradeID" in order else None,
        at=millis(order["createTime"]),
    )


def listed_order(order: Row) -> OrderReport:
    return _listed(order, lambda row: pending(row, row["units"]))


def listed_exits(trade: Row) -> list[OrderReport]:
    def read(order: Row) -> OrderReport:
        return pending(order, trade["currentUnits"])

    return [_listed(order, read) for order in _pending_exits(trade)]


def _listed(order: Row, read: Callable[[Row], OrderReport]) -> OrderReport:
    return read_order(order | {"name": order.get("clientExtensions", {}).get("id")}, read, "id", "name")


def _pending_exits(trade: Row) -> list[Row]:
    orders = (trade[name] for name in ("stopLossOrder", "takeProfitOrder") if name in trade)
    return [order for order in orders if order["state"] == "PENDING"]


def exits_of(trade: Row) -> list[OrderReport]:
    """A trade's stop and target have no size of their own. Each takes whatever is left of it."""
    return [pending(order, trade["currentUnits"]) for order in _pending_exits(trade)]


def orders_in(log: Sequence[Row]) -> list[Row]:
    """An order's id is that of the transaction that created it."""
    return [row for row in log if row["type"].endswith("_ORDER")]


def history(log: Sequence[Row], orders: Sequence[Row], client_id: str) -> OrderReport:
    """What became of an order. There are several where the venue reissued the rest of one that filled in part."""
    ids, first = [order["id"] for order in orders], orders[0]
    fills = [row for row in log if row["type"] == "ORDER_FILL" and row["orderID"] in ids]
    cancelled = any(row["type"] == "ORDER_CANCEL" and row["orderID"] == ids[-1] for row in log)
    parts = [(abs(Decimal(part["units"])), _price(part, row)) for row in fills for part in _parts(row)]
    filled = sum((units for units, _ in parts), Decimal(0))
    quantity = abs(Decimal(first["units"])) if "units" in first else filled or None
    return OrderReport(
        client_id=client_id,
        venue_id=first["id"],
        state="filled" if quantity and filled >= quantity else "ended" if cancelled else "open",
        quantity=quantity,
        trigger_price=first.get("price") if "tradeID" in first else None,
        filled=filled,
        average_price=sum(units * price for units, price in parts) / filled if filled else None,
        at=millis((fills or orders)[-1]["time"]),
    )


def _parts(fill: Row) -> list[Row]:
    """One for each trade that a fill touched."""
    return [*fill.get("tradesClosed", ()), *(fill[name] for name in ("tradeReduced", "tradeOpened") if name in fill)]


def _price(part: Row, fill: Row) -> Decimal:
    return Decimal(part.get("price") or fill["price"])


def fills_in(log: Sequence[Row], market: Market) -> Iterator[Fill]:
    """With `trade` still the venue's id."""
    for row in log:
        if row["type"] == "ORDER_FILL" and row["instrument"] == market.id:
            sign = 1 if Decimal(row["units"]) > 0 else -1
            for part in _parts(row):
                opens = part is row.get("tradeOpened")
                yield Fill(
                    id=f"{row['id']}-{part['tradeID']}",
                    venue_id=row["orderID"],
                    client_id=_sender(row),
                    quantity=abs(Decimal(part["units"])) * sign,
                    price=_price(part, row),
                    position=Side.LONG if (sign > 0) == opens else Side.SHORT,
                    trade=None if opens else part["tradeID"],
                    at=millis(row["time"]),
                    fee=_fee(part, row),
                    realised=None if opens else part.get("realizedPL"),
                    quote_rate=row.get("homeConversionFactors", {}).get("lossQuoteHome", {}).get("factor"),
                )


def _fee(part: Row, fill: Row) -> Decimal:
    """The commission is the whole fill's. The spread is in the price already."""
    commission = Decimal(fill.get("commission") or 0) * abs(Decimal(part["units"]) / Decimal(fill["units"]))
    return commission + Decimal(part.get("guaranteedExecutionFee") or 0)


def financing_in(log: Sequence[Row], home: str) -> Iterator[Funding]:
    """It is charged daily, and what has accrued since then when a trade is reduced. `trade` is the venue's id."""
    for row in log:
        positions = [(each["instrument"], each.get("openTradeFinancings", ())) for each in row.get(FINANCED, ())]
        if row["type"] == "ORDER_FILL":
            positions = [(row["instrument"], _parts(row))]
        for instrument, trades in positions:
            for trade in trades:
                if amount := Decimal(trade.get("financing") or 0):
                    yield Funding(
                        id=f"{row['id']}-{trade['tradeID']}",
                        symbol=symbol_key(instrument),
                        amount=amount,
                        asset=home,
                        trade=trade["tradeID"],
                        at=millis(row["time"]),
                    )


def _sender(fill: Row) -> str | None:
    if fill["reason"] == "MARKET_ORDER_TRADE_CLOSE":
        return None  # Such an order can have no client id, so it may be ours.
    if fill["reason"] == "MARKET_ORDER_MARGIN_CLOSEOUT":
        return forced(fill["orderID"])
    return str(fill.get("clientOrderID") or nameless(fill["orderID"]))
