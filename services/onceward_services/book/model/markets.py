"""A venue's markets, looked up by any spelling."""

from collections.abc import Iterable, Iterator

from onceward_schemas.message import Millis
from onceward_schemas.sharing import one_copy
from onceward_schemas.symbols import names_derivative
from onceward_schemas.venue import Market

DOLLARS = frozenset({"USD", "USDT", "USDC", "FDUSD", "USD1"})

LISTING_MS = 10_000
"""A symbol that is not among markets older than this may have been listed since."""


class Markets:
    def __init__(
        self, markets: Iterable[Market], read_at: Millis = 0, unreadable: frozenset[str] = frozenset()
    ) -> None:
        """`unreadable` has the venue's ids of those that it lists with terms that could not be read."""
        self.read_at, self._unreadable = read_at, unreadable
        self._by_key: dict[str, list[Market]] = {}
        for market in markets:
            self._by_key.setdefault(market.key, []).append(one_copy(market))

    def __iter__(self) -> Iterator[Market]:
        return (market for markets in self._by_key.values() for market in markets)

    def matching(self, key: str, spelling: str) -> list[Market]:
        """More than one means that the spelling is ambiguous."""
        candidates = self._by_key.get(key, [])
        if exact := [market for market in candidates if market.symbol == spelling]:
            return exact
        if ":" in spelling and "/" in spelling:
            return []  # ccxt's spelling names the settlement asset, and this is not it.
        return [market for market in candidates if market.settle or not names_derivative(spelling)]

    def get(self, key: str) -> Market | None:
        return found[0] if (found := self._by_key.get(key)) else None

    def latest(self, market: Market) -> Market | None:
        """The same market, with the filters that it has now, or as it is if those cannot be read. None: delisted."""
        for other in self._by_key.get(market.key, ()):
            if other is market or other.id == market.id:
                return other
        return market if market.id in self._unreadable else None

    def dollar_rate(self, asset: str) -> tuple[Market, bool] | None:
        """A market that prices an asset in dollars, and whether its price is the other way up."""
        for dollar in ("USDT", "USD"):
            if market := self.get(asset + dollar):
                return market, False
            if market := self.get(dollar + asset):
                return market, True
        return None
