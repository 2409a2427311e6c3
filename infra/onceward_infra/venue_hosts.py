"""Each venue's hosts, by region and network. A key is good at one of them only."""

from typing import NamedTuple

from onceward_infra.settings import Account, Network


class Hosts(NamedTuple):
    region: str | None
    network: Network
    rest: str
    stream: str | None
    """Of the private order stream. None where the venue names none."""
    mirrors: tuple[str, ...] = ()
    """Other names of the REST host."""


_SPOT_MIRRORS = tuple(f"{name}.binance.com" for name in ("api1", "api2", "api3", "api4", "api-gcp"))

HOSTS = {
    "binance": (
        Hosts(None, "live", "api.binance.com", "ws-api.binance.com", _SPOT_MIRRORS),
        Hosts(None, "testnet", "testnet.binance.vision", "ws-api.testnet.binance.vision"),
        Hosts(None, "demo", "demo-api.binance.com", "demo-ws-api.binance.com"),
    ),
    "binanceusdm": (
        Hosts(None, "live", "fapi.binance.com", "fstream.binance.com"),
        Hosts(None, "testnet", "demo-fapi.binance.com", "fstream.binancefuture.com"),
    ),
    "bybit": (
        Hosts(None, "live", "api.bybit.com", "stream.bybit.com", ("api.bytick.com",)),
        Hosts(None, "testnet", "api-testnet.bybit.com", "stream-testnet.bybit.com"),
        Hosts(None, "demo", "api-demo.bybit.com", "stream-demo.bybit.com"),
        Hosts("ae", "live", "api.bybit.ae", "stream.bybit.com"),
        Hosts("eea", "live", "api.bybit.eu", "stream.bybit.eu"),
        Hosts("eea", "testnet", "api-testnet.bybit.eu", "stream-testnet.bybit.eu"),
        Hosts("ge", "live", "api.bybitgeorgia.ge", "stream.bybitgeorgia.ge"),
        Hosts("id", "live", "api.bybit.id", "stream.bybit.id"),
        Hosts("jp", "live", "api.manepa.jp", "stream.manepa.jp"),
        Hosts("jp", "testnet", "api-testnet.manepa.jp", None),
        Hosts("kz", "live", "api.bybit.kz", "stream.bybit.kz"),
        Hosts("nl", "live", "api.bybit.nl", "stream.bybit.com"),
        Hosts("tr", "live", "api.bybit.tr", "stream.bybit.tr", ("api.bybit-tr.com",)),
    ),
    "okx": (
        Hosts(None, "live", "www.okx.com", "ws.okx.com", ("openapi.okx.com",)),
        Hosts(None, "testnet", "www.okx.com", "wspap.okx.com", ("openapi.okx.com",)),
        Hosts("eea", "live", "eea.okx.com", "wseea.okx.com"),
        Hosts("eea", "testnet", "eea.okx.com", "wseeapap.okx.com"),
        Hosts("us", "live", "us.okx.com", "wsus.okx.com"),
        Hosts("us", "testnet", "us.okx.com", "wsuspap.okx.com"),
    ),
}
"""By venue. Only these venues have a stream."""

TESTNET_IS_DEMO = ("binanceusdm", "oanda", "okx")
"""Their one test network is what they call demo trading, or practice."""


def hosts_of(account: Account) -> Hosts | None:
    """Those of the account's region and network, whatever its `base_url`."""
    place = account.region, account.network
    return next((hosts for hosts in HOSTS.get(account.venue, ()) if (hosts.region, hosts.network) == place), None)


def hosts_named(account: Account, rest: str) -> Hosts | None:
    """Those that have this REST host. On OKX both networks do, so the account's own is preferred."""
    known = (hosts for hosts in HOSTS.get(account.venue, ()) if rest in (hosts.rest, *hosts.mirrors))
    return max(known, key=lambda hosts: hosts.network == account.network, default=None)
