"""One market's recent prices, as one-minute candles."""

from collections import deque
from dataclasses import dataclass
from decimal import Decimal

MINUTE_MS = 60_000
MAX_MOVES = 10_000


@dataclass(frozen=True, slots=True)
class Candle:
    """`start_ms` is on the venue's clock."""

    start_ms: int
    open: Decimal
    high: Decimal
    low: Decimal
    close: Decimal


class PriceHistory:
    """Keeps single moves rather than candles, because a skewed clock starts its minutes elsewhere."""

    def __init__(self, price: Decimal, since_ms: int = 0) -> None:
        self._moves = deque([(since_ms, price)], maxlen=MAX_MOVES)

    def record(self, price: Decimal, now_ms: int) -> None:
        if price != self._moves[-1][1]:
            self._moves.append((now_ms, price))

    def candles(self, most: int, now_ms: int, skew_ms: int) -> list[Candle]:
        """Newest first, from the minute that is running. A minute whose start is forgotten is left out."""
        moves = ((time_ms + skew_ms, price) for time_ms, price in reversed(self._moves))
        moved_ms, price = next(moves)
        running_ms = (now_ms + skew_ms) // MINUTE_MS * MINUTE_MS
        candles: list[Candle] = []
        for start_ms in range(running_ms, running_ms - most * MINUTE_MS, -MINUTE_MS):
            prices = [price]
            while moved_ms >= start_ms:
                earlier = next(moves, None)
                if earlier is None:
                    return candles
                moved_ms, price = earlier
                prices.append(price)
            candles.append(Candle(start_ms, open=price, high=max(prices), low=min(prices), close=prices[0]))
        return candles
