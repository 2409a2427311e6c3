"""How Bybit's replies are read."""

from decimal import Decimal
from typing import Any

from onceward_schemas.event import Reject
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Fill, Funding, Market, OrderReport
from onceward_services.book.model.ids import first_stop_id
from onceward_services.venues.adapter import (
    PositionRow,
    Pushback,
    ReportState,
    Unlisted,
    forced,
    nameless,
    optional,
    reason_for,
)
from onceward_services.venues.rows import read_order
from onceward_services.venues.transport.unreadable import is_blocked_country, quote
from onceward_services.venues.transport.wire import Reply

Row = dict[str, Any]

REFUSALS: dict[Reason, tuple[int, ...]] = {
    Reason.CLOCK: (10002,),
    Reason.BANNED: (10006, 10018),
    Reason.BAD_KEY: (10003, 10004, 10005, 10007, 10010, 33004),
    Reason.STALE_FILTERS: (110094,),
    Reason.MARKET_CLOSED: (10029, 30228, 110063, 110074),
    Reason.INSUFFICIENT_FUNDS: (110004, 110006, 110007, 110012, 110044, 110045, 110051, 110052, 110053),
    Reason.WOULD_TRIGGER: (110092, 110093),
    Reason.NOTHING_TO_REDUCE: (110017, 110034),
    Reason.POSITION_MODE: (110029,),
    Reason.VENUE_REFUSED: (
        *(10001, 30208, 30209, 110003, 110057),  # the order's parameters or price
        *(110001, 110008, 110010),  # a cancel of what is not open
        *(110009, 110020, 110061),  # too many orders
        *(10008, 10009, 10024, 10027, 10028, 110021, 110023, 110039, 110040, 110042, 110066, 110090),  # the account
        *(110085, 110086, 110089, 3400139),  # its risk limit
        *(110118, 110120, 110121),  # no price, or one outside the band
        *(110123, 110124, 110125, 110132),  # terms not agreed to, a cooling-off period, or the region
    ),
}
"""Codes after which the order certainly does not exist. Every other reply that is not an ack is unknown: among them
10000, 10016, 170146 and 3400214, and 10014 and 110072, which say that an order with this id does exist."""

BAD_PARAMETER = 10001
BAD_PARAMETERS = {
    "position idx": Reason.POSITION_MODE,
    "qty": Reason.STALE_FILTERS,
    "number of contracts": Reason.STALE_FILTERS,
}
"""That one code has many causes, which only its text tells apart. It is a refusal whatever the text."""

STATES: dict[str, ReportState] = {
    "Untriggered": "open",
    "New": "open",
    "PartiallyFilled": "open",
    "Triggered": "triggered",
    "Filled": "filled",
    "Cancelled": "ended",
    "PartiallyFilledCanceled": "ended",
    "Deactivated": "ended",
    "Rejected": "ended",
}
FORCED = ("BustTrade", "AdlTrade")
NOT_TRADES = ("Funding", "Settle")
ADDRESS_BAN_MS = 600_000
STOP_SLOTS = 10


def code_of(reply: Reply) -> int | None:
    code = reply.body.get("retCode") if isinstance(reply.body, dict) else None
    return code if isinstance(code, int) else None


def _text(reply: Reply) -> str:
    return str(reply.body.get("retMsg"))[:200]


def explain(reply: Reply) -> str:
    if not (code := code_of(reply)):
        return quote(reply)
    # The text of a bad signature quotes what was signed, and that holds the key.
    return f"The venue answered {code}: {_text(reply).partition('origin_string')[0]}"


def result(reply: Reply) -> Any:
    if code_of(reply) == BAD_PARAMETER and reply.status < 500 and "symbol" in _text(reply).lower():
        raise Unlisted
    if reply.status != 200 or code_of(reply) != 0:
        raise ValueError("not an answer")
    return reply.body["result"]


def rows(reply: Reply) -> list[Row]:
    if not isinstance(listed := result(reply)["list"], list):
        raise TypeError("not a list")
    return listed


def is_not_served(reply: Reply) -> bool:
    """Demo trading lacks some endpoints."""
    return reply.status == 404 or code_of(reply) in (10017, 10032)


def refusal(reply: Reply, client_id: str) -> Reject | None:
    code = code_of(reply)
    if code is None or reply.status >= 500 or (reason := reason_for(code, REFUSALS)) is None:
        return None
    if code == BAD_PARAMETER:
        reason = next((cause for words, cause in BAD_PARAMETERS.items() if words in _text(reply).lower()), reason)
    return Reject(client_id=client_id, reason=reason, detail=explain(reply), code=str(code))


def blames_key(reply: Reply) -> bool:
    return code_of(reply) in REFUSALS[Reason.BAD_KEY]


def blames_clock(reply: Reply) -> bool:
    return code_of(reply) == 10002


def pushback(reply: Reply, now: Millis) -> Pushback | None:
    """429 is none: it means that the venue is busy, and asks only to be tried again."""
    if code_of(reply) == 10006:
        # Counted from the reply's own time, since the venue's clock may have stepped unseen.
        reset, told_at = reply.headers.get("x-bapi-limit-reset-timestamp", ""), reply.body.get("time")
        left_ms = (
            int(reset) - (told_at if isinstance(told_at, int) and told_at > 0 else now) if reset.isdecimal() else 0
        )
        until = now + left_ms if left_ms > 0 else None
        return Pushback(whole_address=False, until=until, cause=explain(reply), of_one_route=True)
    if reply.status == 403 and not is_blocked_country(reply):
        return Pushback(whole_address=True, until=reply.retry_at(now) or now + ADDRESS_BAN_MS, cause=explain(reply))
    if code_of(reply) == 10018:
        return Pushback(whole_address=True, until=reply.retry_at(now), cause=explain(reply))
    return None


def key_of(symbol: str) -> str:
    """Bybit calls the BTC/USDC perpetual BTCPERP."""
    return symbol_key(symbol.removesuffix("PERP") + "USDC" if symbol.endswith("PERP") else symbol)


def market(row: Row) -> Market | None:
    if row["contractType"] != "LinearPerpetual":
        return None
    sizes, prices = row["lotSizeFilter"], row["priceFilter"]
    return Market(
        key=key_of(row["symbol"]),
        symbol=f"{row['baseCoin']}/{row['quoteCoin']}:{row['settleCoin']}",
        id=row["symbol"],
        quote=row["quoteCoin"],
        settle=row["settleCoin"],
        step=sizes["qtyStep"],
        min_quantity=sizes["minOrderQty"],
        max_quantity=optional(sizes.get("maxMktOrderQty") or sizes["maxOrderQty"]),
        min_notional=sizes.get("minNotionalValue") or 0,
        tick=prices["tickSize"],
        min_price=prices["minPrice"],
        max_price=optional(prices["maxPrice"]),
        active=row["status"] == "Trading",
        stop_slots=STOP_SLOTS,
    )


def _name(row: Row) -> str:
    """A stop that came attached to an entry cannot be given an id. It names its parent."""
    if row["orderLinkId"]:
        return str(row["orderLinkId"])
    if row.get("parentOrderLinkId") and row["stopOrderType"] == "PartialStopLoss":
        return first_stop_id(row["parentOrderLinkId"])
    return nameless(row["orderId"])


def report(row: Row) -> OrderReport:
    trigger, status = optional(row.get("triggerPrice")), row["orderStatus"]
    return OrderReport(
        client_id=_name(row),
        venue_id=row["orderId"],
        # A conditional order keeps its id when it fires, and becomes a new one.
        state="triggered" if trigger and status in ("New", "PartiallyFilled") else STATES[status],
        quantity=row["qty"],
        trigger_price=trigger,
        filled=row["cumExecQty"] or 0,
        average_price=optional(row["avgPrice"]),
        at=row["updatedTime"],
    )


def listed_order(row: Row) -> OrderReport:
    return read_order(row, report, "orderId", "orderLinkId", "parentOrderLinkId")


def fill(row: Row) -> Fill | None:
    if row["execType"] in NOT_TRADES:
        return None
    sign = {"Buy": 1, "Sell": -1}[row["side"]]
    closes = optional(row.get("closedSize")) is not None
    return Fill(
        id=row["execId"],
        venue_id=row["orderId"],
        client_id=forced(row["orderId"]) if row["execType"] in FORCED else row["orderLinkId"] or None,
        quantity=Decimal(row["execQty"]) * sign,
        price=row["execPrice"],
        position=Side.LONG if (sign > 0) != closes else Side.SHORT,
        at=row["execTime"],
        fee=row.get("execFee") or None,
        fee_asset=row.get("feeCurrency") or None,
    )


def funding(row: Row) -> Funding:
    """It is written as a fee, on the side of the position."""
    return Funding(
        id=row["execId"],
        symbol=key_of(row["symbol"]),
        amount=-Decimal(row["execFee"]),
        asset=row.get("feeCurrency") or ("USDC" if row["symbol"].endswith("PERP") else "USDT"),
        side={"Buy": Side.LONG, "Sell": Side.SHORT}[row["side"]],
        at=row["execTime"],
    )


def position(row: Row) -> PositionRow:
    size = Decimal(row["size"]) * (-1 if row["side"] == "Sell" else 1)
    return PositionRow(key_of(row["symbol"]), size, optional(row.get("liqPrice")))
