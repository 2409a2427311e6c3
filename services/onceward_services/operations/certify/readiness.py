"""Whether an account may be certified now, and on which symbol."""

import asyncio
import shlex
from urllib.parse import urlsplit

from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import LOCAL_BROKER
from onceward_infra.log import Log
from onceward_infra.ports import base_url_of, is_loopback
from onceward_infra.secrets import Credentials
from onceward_infra.settings import Account, Settings
from onceward_schemas.message import Millis, plain
from onceward_schemas.result import Reason
from onceward_schemas.symbols import symbol_key
from onceward_schemas.units import Unit
from onceward_schemas.values import shown
from onceward_schemas.venue import Market, Position
from onceward_services.book.model.markets import DOLLARS, Markets
from onceward_services.journal import checkpoints
from onceward_services.journal.fold import Fold
from onceward_services.operations.certify.trader import Trader
from onceward_services.operations.views.reading import now_ms
from onceward_services.operations.views.services import is_live

USUAL_SYMBOLS = ("ETHUSDT", "BTCUSDT", "ETHUSD", "EURUSD")
"""Liquid even on test networks, and cheap at their smallest."""
SHORTEST_REAL_TOKEN = 32
"""On OANDA, which has no secret. On paper the token is the account's name."""
ANOTHER = "Choose another with --symbol."


def is_real_money(account: Account, settings: Settings, keys: Credentials) -> bool:
    """What answers on loopback may be a tunnel to the real venue, so the key must be the paper venue's too."""
    host = urlsplit(base_url_of(account, settings) or "").hostname
    has_paper_keys = keys.secret.startswith("paper-") if keys.secret else len(keys.key) < SHORTEST_REAL_TOKEN
    return not (account.testnet or (is_loopback(host or "") and has_paper_keys))


async def has_no_kafka(settings: Settings, local_broker: str = LOCAL_BROKER) -> bool:
    """Then no service can send an order. A cluster that the config names may be up for them, if not for us."""
    if settings.kafka.bootstrap_servers:
        return False
    host, _, port = local_broker.rpartition(":")
    try:
        _, writer = await asyncio.open_connection(host, int(port))
    except ConnectionRefusedError:
        return True
    writer.close()
    return False


async def check_journal(log: Log, settings: Settings, name: str, market: Market) -> None:
    check_fold(await checkpoints.load(log, settings.partition_of(name)), name, market, now_ms())


def check_fold(fold: Fold, name: str, market: Market, now: Millis) -> None:
    if (book := fold.books.get(name)) is None:
        return
    is_halted = book.own_halt or (book.restriction and book.restriction.reason is Reason.HALTED)
    if is_live(fold, now) and not is_halted:
        raise Refusal(f"The account {name!r} is in service. Run `onceward halt --account {shlex.quote(name)}` first.")
    if any(lot.open or not all(order.settled for order in lot.orders()) for lot in book.lots(market.key)):
        raise Refusal(f"The journal has a lot or an unsettled order of {name!r} on {market.symbol}. {ANOTHER}")


def choose_market(markets: Markets, account: Account, spelling: str | None) -> Market:
    if spelling is None:
        usual = (markets.matching(symbol_key(each), each) for each in account.policy.allowed_symbols or USUAL_SYMBOLS)
        if not (found := next(filter(None, usual), [])[:1]):
            raise Refusal("The venue lists none of the usual symbols. Name one with --symbol.")
    elif not (found := markets.matching(symbol_key(spelling), spelling.strip())):
        raise Refusal(f"The venue does not list {shown(spelling)}.")
    if len(found) > 1:
        raise Refusal(f"--symbol could mean {' or '.join(market.symbol for market in found)}. Give one of those.")
    if not (found[0].active and found[0].takes_stops):
        raise Refusal(f"{found[0].symbol} is not trading, or takes no stops. {ANOTHER}")
    return found[0]


async def check_fit(trader: Trader) -> None:
    """Where the services would take no entry, a run could not count on undoing its own."""
    if (permissions := await trader.venue.permissions()) and permissions.unfit:
        raise Refusal(permissions.unfit)


async def check_flat(trader: Trader) -> Position:
    """Returns the owner's coins, on spot."""
    symbol, held = trader.market.symbol, await trader.position()
    if held != Position() and not trader.traits.spot:
        raise Refusal(f"{symbol} is not flat: the account holds {Unit.of(trader.market).position(held)}. {ANOTHER}")
    if await trader.venue.open_orders(trader.market):
        raise Refusal(f"The account has an open order on {symbol}. {ANOTHER}")
    return held


def check_size(trader: Trader) -> None:
    market, most = trader.market, trader.policy.max_order_notional
    worth = market.notional_of(trader.lot_size, trader.price)
    if most and market.quote in DOLLARS and worth > most:
        over = f"{worth:.2f} {market.quote}, over the account's max_order_notional of {plain(most)}"
        raise Refusal(f"The smallest order on {market.symbol} is worth {over}. {ANOTHER}")
