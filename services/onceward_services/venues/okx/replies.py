"""How OKX's replies are read."""

from decimal import Decimal
from typing import Any

from onceward_schemas.event import Reject
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Fill, Funding, Market, OrderReport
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
from onceward_services.venues.transport.unreadable import quote
from onceward_services.venues.transport.wire import Reply

Row = dict[str, Any]

REFUSALS: dict[Reason, tuple[int, ...]] = {
    Reason.CLOCK: (50036, 50037, 50102),
    Reason.BANNED: (50011, 50061),
    Reason.BAD_KEY: (50030, 50035, 50100, 50101, 50103, 50104, 50105, 50110, 50111, 50113, 50114, 50119, 50120, 50121),
    Reason.STALE_FILTERS: (50122, 51005, 51007, 51020, 51120, 51121, 51150, 51202, 51203, 51252),
    Reason.MARKET_CLOSED: (51001, 51021, 51022, 51027, 51028, 51029, 51030, 54072),
    Reason.INSUFFICIENT_FUNDS: (51008, 51127, 51131),
    Reason.WOULD_TRIGGER: (*range(51046, 51054), *range(51277, 51281), 51300, 51302, 51303, 51304),
    Reason.NOTHING_TO_REDUCE: (51023, 51112, 51169, 51170),
    Reason.VENUE_REFUSED: (
        *(50000, 50002, 50014, 50015, 50016, 51000, 51006, 51116, 51137, 51138, 51201, 51250, 51275),  # terms
        *(51400, 51603),  # a cancel of what is not open
        *(51025, 51102, 51103, 51165, 51174, 51261),  # too many orders
        *(50007, 50009, 50027, 51004, 51009, 51010, 51024, 51148, 51155, 51205, 51206),  # the account
        *(50033, 50051, 50067, 54024),  # its settings or its country
        *(51101, 51185, 51186, 51187, 54030, 54031),  # a cap on size or leverage
    ),
}
"""Codes after which the order certainly does not exist. Every other reply that is not an ack is unknown: among them
50001, 50004, 50013, 50026, 51054 and 51149, and 51016, 51065 and 51068, which say that this id is in use."""

BUSY = 50013
BAD_PARAMETER = 51000
NO_SUCH_SYMBOL = 51001
NO_SUCH_ORDER = 51603

STATES: dict[str, ReportState] = {
    "live": "open",
    "partially_filled": "open",
    "filled": "filled",
    "canceled": "ended",
    "mmp_canceled": "ended",
}
ALGO_STATES: dict[str, ReportState] = {
    "live": "open",
    "effective": "triggered",
    "partially_effective": "triggered",
    "partially_failed": "triggered",
    "pause": "triggered",  # Like one that has fired and not filled, it protects nothing, and is to be cancelled.
    "canceled": "ended",
    "order_failed": "ended",
}
FORCED = {str(sub_type) for sub_type in (*range(100, 108), *range(125, 129))}
"""Liquidation and deleveraging."""
ID_CHARS = 32
STOP_SLOTS = 100


def _verdict(reply: Reply) -> tuple[int | None, str]:
    """The code and text on the order itself, where there is one. The outer code then says only that it failed."""
    body = reply.body if isinstance(reply.body, dict) else {}
    code, text = body.get("code"), body.get("msg")
    match body.get("data"):
        case [{"sCode": inner} as row] if inner != "0":
            code, text = inner, row.get("sMsg")
    return int(code) if str(code).isdecimal() and code is not None else None, str(text)[:200]


def code_of(reply: Reply) -> int | None:
    return _verdict(reply)[0]


def explain(reply: Reply) -> str:
    code, text = _verdict(reply)
    if code in (50110, 50111):  # Their text can quote the key.
        return f"The venue answered {code}: the API key is not valid, or not from this address."
    if not code:
        return quote(reply)
    return f"The venue answered {code}: {text}"


def rows(reply: Reply) -> list[Row]:
    if code_of(reply) == NO_SUCH_SYMBOL and reply.status < 500:
        raise Unlisted
    if reply.status != 200 or code_of(reply) != 0 or not isinstance(data := reply.body["data"], list):
        raise ValueError("not an answer")
    return data


def only_row(reply: Reply) -> Row | None:
    return None if code_of(reply) == NO_SUCH_ORDER and reply.status < 500 else rows(reply)[0]


def refusal(reply: Reply, client_id: str) -> Reject | None:
    code, text = _verdict(reply)
    if code is None or reply.status >= 500 or (reason := reason_for(code, REFUSALS)) is None:
        return None
    if code == BAD_PARAMETER and "posSide" in text:
        reason = Reason.POSITION_MODE
    return Reject(client_id=client_id, reason=reason, detail=explain(reply), code=str(code))


def blames_key(reply: Reply) -> bool:
    return code_of(reply) in REFUSALS[Reason.BAD_KEY]


def blames_clock(reply: Reply) -> bool:
    return code_of(reply) in REFUSALS[Reason.CLOCK]


def pushback(reply: Reply, now: Millis) -> Pushback | None:
    """A busy venue answers 429 too, and asks only to be tried again."""
    is_a_limit = code_of(reply) in REFUSALS[Reason.BANNED]
    if not is_a_limit and (reply.status != 429 or code_of(reply) == BUSY):
        return None
    return Pushback(not is_a_limit, reply.retry_at(now), explain(reply), of_one_route=is_a_limit)


def market(row: Row) -> Market | None:
    if not (row["lotSz"] and row["tickSz"] and row["ctVal"]):
        return None  # It is announced, and has no terms yet.
    base, counter = (row.get("uly") or row["instId"]).split("-")[:2]
    # A lot must be closable both by a market order and by a stop, so the lower of the two maxima holds.
    maxima = (optional(row.get(name)) for name in ("maxMktSz", "maxStopSz"))
    return Market(
        key=symbol_key(row["instId"]),
        symbol=f"{base}/{counter}:{row['settleCcy']}",
        id=row["instId"],
        quote=counter,
        settle=row["settleCcy"],
        step=row["lotSz"],
        min_quantity=row["minSz"],
        max_quantity=min(filter(None, maxima), default=None),
        tick=row["tickSz"],
        contract_size=Decimal(row["ctVal"]) * Decimal(row.get("ctMult") or 1),
        inverse=row["ctType"] == "inverse",
        active=row["state"] == "live",
        stop_slots=STOP_SLOTS,
    )


def report(row: Row) -> OrderReport:
    """An order that a stop or a target has sent goes by that one's name."""
    sender, state = row.get("algoClOrdId"), STATES[row["state"]]
    return OrderReport(
        client_id=sender or row["clOrdId"] or nameless(row["ordId"]),
        venue_id=row["ordId"],
        state="triggered" if sender and state == "open" else state,
        quantity=row["sz"],
        filled=row["accFillSz"] or 0,
        average_price=optional(row["avgPx"]),
        at=row.get("fillTime") or row["uTime"],
    )


def algo(row: Row) -> OrderReport:
    return OrderReport(
        client_id=row["algoClOrdId"] or nameless(row["algoId"]),
        venue_id=row["algoId"],
        state=ALGO_STATES[row["state"]],
        quantity=optional(row["sz"]),
        trigger_price=optional(row.get("slTriggerPx") or row.get("tpTriggerPx")),
        at=row.get("uTime") or row["cTime"],
    )


def listed_order(row: Row) -> OrderReport:
    return read_order(row, report, "ordId", "clOrdId", "algoClOrdId")


def listed_algo(row: Row) -> OrderReport:
    return read_order(row, algo, "algoId", "algoClOrdId")


def sent_by(row: Row) -> list[str]:
    return [venue_id for venue_id in row.get("ordIdList") or [row.get("ordId")] if venue_id not in (None, "", "0")]


def fill(row: Row) -> Fill:
    # The order that a stop sends has no id of ours, and may have one of the venue's. Whose it is has to be asked.
    name = row["clOrdId"] if len(row["clOrdId"]) == ID_CHARS else None
    return Fill(
        id=row["billId"],
        venue_id=row["ordId"],
        client_id=forced(row["billId"]) if row.get("subType") in FORCED else name,
        quantity=Decimal(row["fillSz"]) * {"buy": 1, "sell": -1}[row["side"]],
        price=row["fillPx"],
        position={"long": Side.LONG, "short": Side.SHORT}.get(row["posSide"]),
        at=row.get("fillTime") or row["ts"],
        fee=-Decimal(row["fee"]) if row.get("fee") else None,  # A charge is negative there.
        fee_asset=row.get("feeCcy") or None,
    )


def funding(row: Row) -> Funding:
    """`pnl` has the payment in either margin mode. `balChg` has it only on cross margin."""
    return Funding(
        id=row["billId"], symbol=symbol_key(row["instId"]), amount=row["pnl"], asset=row["ccy"], at=row["ts"]
    )


def position(row: Row) -> PositionRow:
    size = Decimal(row["pos"] or 0)
    signed = -abs(size) if row["posSide"] == "short" else size
    return PositionRow(symbol_key(row["instId"]), signed, optional(row.get("liqPx")), row.get("mgnMode") == "isolated")
