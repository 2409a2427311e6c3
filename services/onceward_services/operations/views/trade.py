"""One lot, as a row of the account's trades."""

from datetime import datetime
from decimal import Decimal

from onceward_schemas.message import Part
from onceward_schemas.result import OtherFee, Reason, Status
from onceward_schemas.signal import Side
from onceward_services.book.model.profit import exits_of, opened_at, profit_of_lot
from onceward_services.book.model.state import Book, SignalState
from onceward_services.book.results import result_of
from onceward_services.operations.views.account import moment


class Trade(Part):
    """Sizes are in the base asset. What is not known is null."""

    account: str
    strategy: str | None
    signal_id: str
    symbol: str
    side: Side
    opened_at: datetime
    closed_at: datetime | None
    size: Decimal
    remaining: Decimal
    entry_price: Decimal | None
    exit_price: Decimal | None
    reason: Reason | None
    fees: Decimal | None
    pnl: Decimal | None
    settle: str | None
    slippage_percent: Decimal | None
    other_fees: tuple[OtherFee, ...]


def trade_of(book: Book, opener: SignalState) -> Trade | None:
    """None until the signal's entry has filled."""
    lot = opener.lot
    if lot is None or not lot.entry.filled or (result := result_of(book, opener)) is None:
        return None
    exits = exits_of(lot)
    return Trade(
        account=book.account,
        strategy=result.strategy,
        signal_id=opener.id,
        symbol=lot.market.symbol,
        side=lot.side,
        opened_at=moment(opened_at(lot)),
        closed_at=moment(exits[-1].at) if exits and result.status is Status.CLOSED else None,
        size=result.filled,
        remaining=lot.market.base_of(lot.open, lot.price),
        entry_price=result.average_price,
        reason=result.reason,
        slippage_percent=result.slippage_percent,
        **profit_of_lot(opener)._asdict(),
    )
