"""ccxt's unified rows, as our own types. Each keeps the venue's own row under `info`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from onceward_schemas.event import Intent, Leg
from onceward_schemas.symbols import symbol_key
from onceward_schemas.values import printable
from onceward_schemas.venue import Fill, Market, OrderReport
from onceward_services.venues.adapter import PositionRow, ReadFailed, ReportState, buys
from onceward_services.venues.transport.session import UNREADABLE

Row = dict[str, Any]

STATES: dict[str | None, ReportState] = {
    None: "open",  # Many replies to an order hold only its id.
    "open": "open",
    "canceling": "open",
    "closed": "filled",
    "canceled": "ended",
    "expired": "ended",
    "rejected": "ended",
}
CONDITIONAL_LEGS = (Leg.STOP, Leg.TARGET)

_TAG = re.compile(r"ow[0-9a-f]{21}[0-9a-fs]")


class BadField(ValueError):
    def __init__(self, kind: str, name: str, value: object) -> None:
        found = "missing" if value is None else printable(repr(value)[:40])
        super().__init__(f"The venue's {kind} cannot be read: `{name}` is {found}.")


@contextmanager
def understood() -> Iterator[None]:
    try:
        yield
    except BadField as error:
        raise ReadFailed(str(error)) from None
    except KeyError as error:
        raise ReadFailed(f"The venue's answer lacks `{printable(str(error.args[0])[:40])}`.") from None
    except UNREADABLE:
        raise ReadFailed("The venue's answer does not have the shape that it should.") from None


def tag(client_id: str) -> str:
    """Our id as it is sent. Some exchanges take only 28 characters, and some put a prefix of their own before it."""
    return client_id[:2] + client_id[-22:]


def bears(row: Row, client_id: str) -> bool:
    return tag(client_id) in (row.get("clientOrderId") or "")


def is_tagged(row: Row) -> bool:
    return bool(_TAG.search(row.get("clientOrderId") or ""))


def foreign_id(row: Row) -> str:
    """The order's client id, unless it has none or it is one of our tags."""
    return "" if is_tagged(row) else row.get("clientOrderId") or ""


def side_of(intent: Intent) -> str:
    return "buy" if buys(intent) else "sell"


def number(value: float | None) -> Decimal | None:
    """ccxt gives floats. The shortest text of one is the number that the venue wrote."""
    return Decimal(str(value)) if value else None


def field(kind: str, row: Row, name: str) -> Any:
    if (value := row.get(name)) in (None, ""):
        raise BadField(kind, name, None)
    return value


def decimal(kind: str, row: Row, name: str) -> Decimal:
    try:
        return Decimal(str(field(kind, row, name)))
    except ArithmeticError:
        raise BadField(kind, name, row[name]) from None


def positive(kind: str, row: Row, name: str) -> Decimal:
    if not (value := decimal(kind, row, name)) > 0:
        raise BadField(kind, name, row[name])
    return value


def choice(kind: str, row: Row, name: str, meanings: dict[Any, Any]) -> Any:
    if row.get(name) not in meanings:
        raise BadField(kind, name, row.get(name))
    return meanings[row.get(name)]


def finished(row: Row) -> str:
    """The status of an order that is over. One that reduce-only has cut short has not filled."""
    return "closed" if row.get("filled") and row["filled"] == row.get("amount") else "canceled"


def report_of(row: Row, client_id: str) -> OrderReport:
    state, filled = choice("order", row, "status", STATES), number(row.get("filled"))
    return OrderReport(
        client_id=client_id,
        venue_id=field("order", row, "id"),
        # "closed" alone does not say that anything traded.
        state="open" if state == "filled" and not filled else state,
        quantity=number(row.get("amount")),
        trigger_price=trigger_of(row),
        filled=filled or 0,
        average_price=number(row.get("average")),
        at=row.get("lastTradeTimestamp") or row.get("lastUpdateTimestamp") or row.get("timestamp"),
    )


def open_report_of(row: Row) -> OrderReport | None:
    """For a list of open orders, which no row but one of ours may fail. One that bears no name is left to a look-up."""
    try:
        return report_of(row, foreign_id(row))
    except UNREADABLE:
        if is_tagged(row):
            raise
    if row.get("id") and foreign_id(row):
        return OrderReport(client_id=foreign_id(row), venue_id=row["id"], state="open")
    return None


def trigger_of(row: Row) -> Decimal | None:
    return number(row.get("triggerPrice") or row.get("stopLossPrice") or row.get("takeProfitPrice"))


def market_of(row: Row) -> Market:
    limits = {name: row["limits"].get(name) or {} for name in ("amount", "market", "price", "cost")}
    largest = [most for name in ("amount", "market") if (most := number(limits[name].get("max")))]
    return Market(
        key=symbol_key(row["symbol"]),
        symbol=row["symbol"],
        id=row["id"],
        quote=row["quote"],
        settle=row["settle"],
        step=positive("market", row["precision"], "amount"),
        tick=positive("market", row["precision"], "price"),
        min_quantity=number(limits["amount"].get("min")) or 0,
        max_quantity=min(largest, default=None),
        min_notional=number(limits["cost"].get("min")) or 0,
        min_price=number(limits["price"].get("min")) or 0,
        max_price=number(limits["price"].get("max")),
        contract_size=positive("market", row, "contractSize"),
        active=row["active"] is not False,
    )


def fill_of(row: Row) -> Fill:
    fee = _fee_of(row)
    return Fill(
        id=field("fill", row, "id"),
        venue_id=field("fill", row, "order"),
        quantity=positive("fill", row, "amount") * choice("fill", row, "side", {"buy": 1, "sell": -1}),
        price=positive("fill", row, "price"),
        at=field("fill", row, "timestamp"),
        fee=None if fee.get("cost") is None else str(fee["cost"]),
        fee_asset=fee.get("currency"),
    )


def _fee_of(row: Row) -> Row:
    """A fill has room for one asset, so a fee that was paid in two is not known."""
    paid: list[Row] = [fee for fee in row.get("fees") or () if fee.get("cost")]
    if len(paid) > 1:
        return {}
    return paid[0] if paid else row.get("fee") or {}


def position_of(row: Row) -> PositionRow:
    size = abs(decimal("position", row, "contracts"))
    sign = choice("position", row, "side", {"long": 1, "short": -1}) if size else 0
    return PositionRow(symbol_key(row["symbol"]), sign * size, number(row.get("liquidationPrice")))
