"""What open lots are worth, at the prices that the reconciler has last read."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from onceward_infra.log import Record
from onceward_schemas.correction import Correction, Marks
from onceward_schemas.message import Millis
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.profit import MONEY_PLACES, rounded
from onceward_services.operations.views.account import seconds
from onceward_services.operations.views.reading import now_ms


class MarkPrices:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], tuple[Decimal, Millis]] = {}

    def take(self, raw: Record) -> None:
        with suppress(ValueError):  # Placement alerts on it.
            if isinstance(fact := Correction.decode(raw.value).fact, Marks):
                at = min(raw.timestamp, now_ms())
                self._latest |= {(mark.endpoint, mark.symbol): (mark.price, at) for mark in fact.marks}

    def of(self, endpoint: str, lot: Lot) -> dict[str, Any] | None:
        """`unrealised` is before fees. A forex lot's is in its quote currency, since no rate is known here."""
        market = lot.market
        if (endpoint, market.key) not in self._latest:
            return None
        price, at = self._latest[endpoint, market.key]
        gain = market.gain(lot.side, market.worth_of(lot.open, lot.price), market.worth_of(lot.open, price))
        return {
            "price": price,
            "age_s": seconds(at, now_ms()),
            "unrealised": rounded(gain, MONEY_PLACES) if lot.open and lot.entry.average_price else None,
            "currency": market.settle or market.quote,
        }
