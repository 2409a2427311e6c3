"""What the promises take a venue to do: to which venues each belief applies, and how it is tried or why it is not."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal

from onceward_schemas.venue import Market
from onceward_services.operations.certify import listening, trials, venue_trials
from onceward_services.operations.certify.certificate import Cost
from onceward_services.operations.certify.trader import Trader
from onceward_services.venues.adapter import Adapter
from onceward_services.venues.transport.stream_clients import CLIENTS

FEE_RATE = Decimal("0.001")
"""A taker's on spot, which is about twice that on perpetuals."""


@dataclass(frozen=True, slots=True)
class Belief:
    name: str
    claim: str
    trial: Callable[[Trader], Awaitable[str]] | None = None
    applies: Callable[[type[Adapter]], bool] = lambda _: True
    why_not: Callable[[Market], str | None] = lambda _: None
    """Why it cannot be tried with small orders."""
    lots: Callable[[Trader], int] = lambda _: 1
    """The most lots of the smallest size that its trial buys. Each takes an entry, a stop and a close at most."""
    more_orders: int = 0
    daggers: tuple[str, ...] = ()
    """The words before each † that stands for it in the manual."""


def _on(exchange_id: str) -> Callable[[type[Adapter]], bool]:
    return lambda kind: kind.exchange_id == exchange_id


def _untried(name: str, claim: str, exchange_id: str, why: str, *daggers: str) -> Belief:
    return Belief(name, claim, applies=_on(exchange_id), why_not=lambda _: why, daggers=daggers)


def _two(_: Trader) -> int:
    return 2


NO_WAY_IN = "Nothing outside the venue can hold an order between its gateway and its engine."

BELIEFS = (
    # These two come first: what they find decides how long an unknown order of a later trial is waited for.
    Belief(
        "deadline",
        "An entry that arrives after its deadline is refused.",
        trials.deadline,
        lambda kind: kind.traits.enforces_deadline,
    ),
    Belief("read_lag", "Every read shows an order within absent_after_s.", trials.read_lag, lots=_two),
    Belief("look_up", "A look-up by client id finds an order.", trials.look_up, lots=_two),
    Belief(
        "stop",
        "A stop is taken, found by its client id, and cancelled.",
        trials.stop,
        more_orders=1,
        daggers=("| By client id",),
    ),
    Belief(
        "stop_first",
        "A stop is taken before the fill, and stays.",
        trials.stop_first,
        lambda kind: kind.traits.takes_early_stop,
        daggers=("| yes", "| a limit entry's", "takes one while the account is flat", "entry's stop goes first"),
    ),
    Belief(
        "stop_id",
        "A stop's client id is refused a second time.",
        trials.stop_id,
        lambda kind: kind.traits.refuses_id != "never",
        lots=lambda trader: 2 if trader.traits.spot else 1,
        more_orders=3,
        daggers=("| while it stands",),
    ),
    Belief(
        "reduce_only",
        "A close sells no more than there is to close.",
        trials.reduce_only,
        lambda kind: not kind.traits.spot,
        lots=_two,
    ),
    Belief(
        "attached_stops",
        "Two entries that carry their stops get one each.",
        trials.attached_stops,
        lambda kind: kind.traits.attaches_stop != "never",
        lots=_two,
    ),
    Belief(
        "stream",
        "The order stream tells of our orders.",
        listening.stream,
        lambda kind: kind.exchange_id in CLIENTS,
        lots=lambda _: listening.TRIES,
    ),
    Belief("fees", "A fill comes with its fee.", trials.fees),
    Belief(
        "stop_slots",
        "A lot takes one of the symbol's stop slots, or two with a target.",
        venue_trials.stop_slots,
        _on("binance"),
        venue_trials.why_no_slots,
        lots=lambda trader: venue_trials.lots_for_slots(trader.market),
        more_orders=2,
        daggers=("or two with a target",),
    ),
    Belief(
        "price_band",
        "A stop outside the market's price band is refused.",
        venue_trials.price_band,
        _on("binance"),
        venue_trials.why_no_band,
        lots=lambda trader: int(venue_trials.lot_for_band(trader) // trader.lot_size) + 1,
        daggers=("band when it is placed",),
    ),
    Belief(
        "any_lot_closes",
        "No FIFO rule refuses a second lot, or the close of the newer.",
        venue_trials.any_lot_closes,
        lambda kind: kind.traits.own_trade,
        lots=_two,
        daggers=("any but the oldest",),
    ),
    Belief(
        "closed_trade",
        "A closed trade can be read by its client id.",
        venue_trials.closed_trade,
        _on("oanda"),
        daggers=("can be read by its client id",),
    ),
    Belief(
        "overlapping_stops",
        "A moved stop can stand beside the one that it replaces.",
        venue_trials.overlapping_stops,
        lambda kind: not (kind.traits.spot or kind.traits.own_trade),
        more_orders=1,
        daggers=("takes two for one position",),
    ),
    _untried(
        "oversized_stop",
        "A stop above the market's maximum is rejected when it triggers.",
        "binanceusdm",
        "It needs a position above the market's maximum.",
        "rejected when it triggers",
    ),
    _untried(
        "stop_deadline_at_engine",
        "The engine may not check a stop's deadline a second time.",
        "binanceusdm",
        NO_WAY_IN,
        "For stops that is not documented",
    ),
    _untried(
        "deadline_at_engine",
        "The engine may not check a deadline a second time.",
        "bybit",
        NO_WAY_IN,
        "No second check at the engine is documented",
    ),
    _untried(
        "one_stop_for_many_fills",
        "An entry with several fills leaves no stop behind.",
        "bybit",
        "An order of the smallest size has one fill.",
        "however many fills it has",
        "one for each of its fills",
    ),
    _untried(
        "portfolio_margin",
        "The keys of a Portfolio Margin account are refused like bad ones.",
        "binanceusdm",
        "It needs such an account, on which no run can start.",
        "like a bad key",
    ),
    _untried(
        "blocked_country",
        "A request from a blocked country is told so, with HTTP 403.",
        "bybit",
        "It needs an address in such a country, from which no run can start.",
        "the country is blocked",
    ),
    _untried(
        "collateral",
        "The margin balance leaves out coins that are not collateral.",
        "bybit",
        "No order shows it. Compare the equity in `onceward check` with the venue's.",
        "not collateral do not count",
    ),
    _untried(
        "last_page",
        "A page that is not full is a list's last.",
        "bybit",
        "It needs more open orders than a page holds.",
        "first page that is not full",
    ),
    _untried(
        "demo_permissions",
        "Demo trading does not show a key's permissions.",
        "bybit",
        "No order shows it. `onceward check` says whether they can be read.",
        "as on demo trading",
    ),
    _untried(
        "rate_limit_reply",
        "A breach of the rate limit is answered with HTTP 429.",
        "oanda",
        "It would take a breach of the limit, which stops every account on this address.",
        "breach of the rate limit",
    ),
)


def beliefs_about(kind: type[Adapter]) -> list[Belief]:
    return [belief for belief in BELIEFS if belief.applies(kind)]


def cost_of(beliefs: list[Belief], trader: Trader, *, live: bool) -> Cost:
    market = trader.market
    tried = [belief for belief in beliefs if not belief.why_not(market)]
    lots = sum(belief.lots(trader) for belief in tried)
    notional = 2 * lots * market.notional_of(trader.lot_size, trader.price)
    return Cost(
        symbol=market.symbol,
        live=live,
        orders=3 * lots + sum(belief.more_orders for belief in tried),
        notional=Decimal(f"{notional:.6g}"),
        fees=Decimal(f"{notional * FEE_RATE:.2g}"),
        currency=market.quote,
    )
