"""What a venue's module provides. Every read either gives the whole truth or raises `ReadFailed`."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import ClassVar, Literal, NamedTuple, Protocol, TypeVar

from onceward_schemas.event import Ack, Intent, Leg, Reject, Terms, Unknown
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_schemas.venue import Fill, Funding, Margin, Market, OrderReport, Position, Traits
from onceward_services.book.decide.context import PriceRange
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order
from onceward_services.book.model.state import Book
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.routes import Route
from onceward_services.venues.transport.wire import Reply, Request, Wire

T = TypeVar("T")

Outcome = Ack | Reject | Unknown
ReportState = Literal["open", "triggered", "filled", "ended"]

MOST_PAGES = 100
LONGEST_WINDOW_MS = 60_000
"""No order is sent earlier than this before its deadline."""


class ReadFailed(Exception):
    """The venue could not be asked. That is not the same as an empty answer."""


class KeyRefused(ReadFailed):
    """The venue has answered that it does not accept the account's key."""


class OtherHostBanned(ReadFailed):
    """A host that orders do not go to has told us to stop sending."""


class Unlisted(Exception):
    """The venue does not know the symbol."""


class Pushback(NamedTuple):
    """A reply that says to stop sending."""

    whole_address: bool
    until: Millis | None
    """None when the venue does not say."""
    cause: str
    of_one_route: bool = False
    """It covers only the request's `route`, if that has one."""


class Catalogue(NamedTuple):
    markets: list[Market]
    address_limits: Sequence[Limit]
    key_limits: Sequence[Limit]
    unreadable: frozenset[str] = frozenset()
    """The venue's ids of the markets that it lists, in rows that could not be read."""


class Positions(NamedTuple):
    """Each by symbol key."""

    held: dict[str, Position]
    liquidation_prices: dict[str, dict[Side, Decimal]]
    """For the sides that are held, where the venue names one."""
    isolated: frozenset[tuple[str, Side]] = frozenset()
    """The sides that are held on isolated margin, where an exit has to say so."""
    unreadable: frozenset[str] = frozenset()
    """Those that were not asked about, and have a row that could not be read."""


class PositionRow(NamedTuple):
    """One row of a venue's list of positions."""

    key: str
    size: Decimal
    """Negative for a short."""
    liquidation_price: Decimal | None
    isolated: bool = False
    is_unreadable: bool = False

    @classmethod
    def unreadable(cls, key: str) -> "PositionRow":
        return cls(key, Decimal(0), None, is_unreadable=True)


class Permissions(NamedTuple):
    trades: bool
    withdraws: bool | None
    """None where the venue tells only the type of the account."""
    unfit: str | None = None
    """Why a promise would not hold on this type of account."""

    @property
    def objection(self) -> str | None:
        if self.withdraws:
            return "The API key can withdraw. Turn that off at the venue, or use another key."
        return self.unfit


class OrderRef(NamedTuple):
    """An order of ours that is to be looked up or cancelled."""

    intent: Intent
    terms: Terms
    entry: Intent
    """Of its lot."""
    venue_id: str | None
    others: frozenset[str]
    """The venue's ids of our other orders on the symbol."""
    is_unlisted: bool = False
    """The caller has just read the symbol's open orders, and it was not among them."""

    @classmethod
    def of(cls, book: Book, lot: Lot, order: Order) -> "OrderRef":
        ids = {other.venue_id for each in book.lots(lot.market.key) for other in each.orders() if other.venue_id}
        others = ids.union(book.symbols[lot.market.key].own_fills) - {order.venue_id}
        return cls(order.intent, lot.terms, lot.entry.intent, order.venue_id or None, frozenset(others))


class Caller(Protocol):
    """An account's session with its venue, with the bans, the budget, the retry and the span taken care of."""

    def now(self) -> Millis: ...

    @property
    def wire(self) -> Wire: ...

    @property
    def window_ms(self) -> int:
        """How long before its deadline a request is stamped."""

    def read(self, request: Callable[[], Request], parse: Callable[[Reply], T]) -> Awaitable[T]:
        """`request` is called for each try. `parse` raises on any reply that is not a whole answer."""

    def has_room(self, route: Route) -> bool:
        """Whether a read on it would leave at once."""

    def read_shared(self, name: str, read: Callable[[], Awaitable[T]]) -> Awaitable[T | None]:
        """One `read` serves all who asked under this name before it began. None if it failed."""

    def write(self, request: Request, client_id: str, judge: Callable[[Reply], Outcome]) -> Awaitable[Outcome]:
        """Sends once. `judge` may raise on a reply that it cannot read, which makes the outcome unknown."""

    def configure(self, request: Request, check: Callable[[Reply], object]) -> Awaitable[str | None]:
        """Changes a setting, once. Returns the venue's words if `check` raises. Raises `ReadFailed` if it had none."""


class Adapter(ABC):
    exchange_id: ClassVar[str]
    wire: ClassVar[type[Wire]] = Wire
    traits: ClassVar[Traits] = Traits()
    address_limits: ClassVar[Sequence[Limit]]
    key_limits: ClassVar[Sequence[Limit]]
    """The documented limits, until the venue has published its own."""
    positions_weight: ClassVar[int]
    look_up_weight: ClassVar[int] = 1
    """Of one look-up of an entry that is resting."""
    write_weight: ClassVar[int] = 0
    """Of an order or a cancel, where those count against the address's limit."""
    leverage_weight: ClassVar[int | None] = None
    """Of `isolated_leverage`. None: our orders are never on isolated margin there, or the venue does not tell."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller

    @staticmethod
    @abstractmethod
    def pushback(reply: Reply, now: Millis) -> Pushback | None: ...

    @staticmethod
    @abstractmethod
    def blames_clock(reply: Reply) -> bool: ...

    @staticmethod
    @abstractmethod
    def blames_key(reply: Reply) -> bool: ...

    @staticmethod
    @abstractmethod
    def explain(reply: Reply) -> str:
        """A short sentence on a reply that was not the one hoped for."""

    @abstractmethod
    async def server_time(self) -> Millis: ...

    @abstractmethod
    async def catalogue(self) -> Catalogue: ...

    @abstractmethod
    async def price(self, market: Market) -> Decimal:
        """The price that stops trigger on."""

    @abstractmethod
    async def place(self, intent: Intent, terms: Terms) -> Outcome:
        """An ack needs the venue's order id, and a reject a code from a list of definite refusals.

        An entry carries `terms.attached_stop`, and a stop its `partner`, where those are set.
        """

    @abstractmethod
    async def cancel(self, order: OrderRef, deadline: Millis) -> OrderReport | None:
        """The order as it now stands, or None if the venue did not say."""

    @abstractmethod
    async def look_up(self, order: OrderRef) -> OrderReport | None:
        """None: the venue answered that it has no such order."""

    @abstractmethod
    async def open_orders(self, market: Market) -> list[OrderReport]:
        """Stops and targets too, whoever placed them."""

    @abstractmethod
    async def fills(self, market: Market, since: Millis) -> list[Fill]: ...

    @abstractmethod
    async def client_id_of(self, market: Market, venue_id: str) -> str | None: ...

    @abstractmethod
    async def positions(self, markets: Sequence[Market]) -> Positions:
        """All that the account holds. On spot, its balance in the base asset of each of `markets`."""

    @abstractmethod
    async def equity(self, market: Market | None) -> Decimal:
        """In the market's quote currency, or in the account's own."""

    @abstractmethod
    async def hedged(self) -> bool: ...

    async def permissions(self) -> Permissions | None:
        """What the key may do. None: the venue does not tell."""
        return None

    async def funding(self, since: Millis) -> list[Funding]:
        """On all symbols. Spot has none."""
        return []

    async def settle_of(self, market: Market) -> str:
        """The currency in which the market's profit is paid."""
        return market.settle or market.quote

    async def isolated_leverage(self, market: Market) -> Decimal | None:
        """The leverage that an entry would get. None: it would be on cross margin."""
        return None

    async def price_range(self, market: Market, since: Millis) -> PriceRange | None:
        """Holds every price that stops have triggered on since then, and may be wider. None: it cannot be told."""
        return None


class SetsMargin(Adapter):
    """The adapter of a venue on which leverage and margin mode can be chosen."""

    mode_is_the_accounts: ClassVar[bool] = False
    """A change of margin mode bears on every symbol."""

    @abstractmethod
    async def margin(self, market: Market, wish: Margin) -> Margin:
        """What an entry with this wish would get now. The leverage is absent if the two sides' differ."""

    @abstractmethod
    async def set_margin(self, market: Market, was: Margin, wish: Margin, deadline: Millis) -> str | None:
        """Changes what differs. Returns the venue's words if it refuses."""

    async def has_any_order(self, market: Market) -> bool:
        """Where `mode_is_the_accounts`: whether any symbol has an open order."""
        return bool(await self.open_orders(market))


def buys(intent: Intent) -> bool:
    return (intent.side is Side.LONG) == (intent.leg is Leg.ENTRY)


def reason_for(code: T, refusals: Mapping[Reason, Sequence[T]]) -> Reason | None:
    return next((reason for reason, codes in refusals.items() if code in codes), None)


def echoed(client_id: str, expected: str | None) -> str:
    if expected not in (None, client_id):
        raise ValueError("another order")
    return client_id


def nameless(venue_id: str) -> str:
    """Stands for the client id of an order that was placed without one, and so is not ours."""
    return f"#{venue_id}"


def forced(venue_id: str) -> str:
    """The same for a liquidation, which the book knows by Binance's name for it."""
    return f"autoclose-{venue_id}"


def positive(price: str) -> Decimal:
    if Decimal(price) <= 0:
        raise ValueError("no price")
    return Decimal(price)


def optional(number: str | None) -> Decimal | None:
    """Venues write a missing price as nothing, as empty text or as zero."""
    return Decimal(number or 0) or None


def positions_of(sizes: Iterable[tuple[str, Decimal]]) -> dict[str, Position]:
    """From symbol keys and signed sizes. A symbol can have several rows, and the first may be an empty one."""
    held: dict[str, Position] = {}
    for key, size in sizes:
        if size:
            was = held.get(key, Position())
            held[key] = Position(long=was.long + size * (size > 0), short=was.short - size * (size < 0))
    return held


def positions_from(rows: Collection[PositionRow]) -> Positions:
    """OKX can hold one side twice, on cross and on isolated margin. The price that would be met first is kept."""
    held = [row for row in rows if row.size]
    prices: dict[str, dict[Side, Decimal]] = {}
    for key, size, price, *_ in held:
        if price is not None and price > 0:
            side, nearest = (Side.LONG, max) if size > 0 else (Side.SHORT, min)
            sides = prices.setdefault(key, {})
            sides[side] = nearest(price, sides.get(side, price))
    isolated = frozenset((row.key, Side.LONG if row.size > 0 else Side.SHORT) for row in held if row.isolated)
    unreadable = frozenset(row.key for row in rows if row.is_unreadable)
    return Positions(positions_of((row.key, row.size) for row in held), prices, isolated, unreadable)


async def every_page(page: Callable[[str], Awaitable[tuple[list[T], str]]]) -> list[T]:
    """`page` takes a cursor, at first empty, and gives its items and the next cursor, at the end empty."""
    items: list[T] = []
    cursor = ""
    for _ in range(MOST_PAGES):
        more, cursor = await page(cursor)
        items += more
        if not cursor:
            return items
    raise ReadFailed(f"The venue's list goes on for more than {MOST_PAGES} pages.")
