"""Which exchanges the generic adapter trades, and why it does not trade others.

ccxt's flags are no guide. An exchange is listed once its own documentation shows a reduce-only stop for a stated size,
a way to find an order whose reply was lost, fills with ids, and the account's position mode.
"""

from collections.abc import Iterable
from functools import cache

from onceward_infra.errors import Refusal
from onceward_infra.settings import Account
from onceward_services.venues.generic.adapter import Generic
from onceward_services.venues.generic.bitget import Bitget
from onceward_services.venues.generic.gate import Gate
from onceward_services.venues.generic.kucoin import KucoinFutures
from onceward_services.venues.generic.retired import Bingx, KrakenFutures, Retired
from onceward_services.venues.generic.wire import limit_of, template

LISTED: dict[str, type[Generic]] = {"bitget": Bitget, "gate": Gate, "kucoinfutures": KucoinFutures}
RETIRED: dict[str, type[Generic]] = {
    "binancecoinm": Retired,
    "bingx": Bingx,
    "btse": Retired,
    "bybitid": Retired,
    "deepcoin": Retired,
    "krakenfutures": KrakenFutures,
    "weex": Retired,
    "xt": Retired,
}
"""An account on one of these may hold lots. It starts, so that they are looked after, and takes no entries."""


def generic_adapter(account: Account, own: Iterable[str]) -> type[Generic]:
    """`own` are the venues that have an adapter of their own."""
    where = f"accounts.{account.name}.venue is {account.venue!r}"
    if (kind := LISTED.get(account.venue) or RETIRED.get(account.venue)) is None:
        venues = ", ".join(map(repr, sorted({*own, *LISTED})))
        raise Refusal(f"{where}, which onceward does not trade. It can be {venues}.")
    client = template(account.venue)
    if client.requiredCredentials.get("password") and not (account.passphrase_env or account.passphrase_file):
        raise Refusal(f"{where}, which needs passphrase_env or passphrase_file.")
    if account.testnet and not (client.urls.get("test") or kind.has_demo_keys):
        raise Refusal(f"{where}, which has no test network.")
    return _adapter(account.venue, kind)


@cache
def _adapter(exchange_id: str, kind: type[Generic]) -> type[Generic]:
    limits = (limit_of(template(exchange_id)),)
    return type(exchange_id, (kind,), {"exchange_id": exchange_id, "address_limits": limits})
