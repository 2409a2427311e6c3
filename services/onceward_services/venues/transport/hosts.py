"""Builds a ccxt client, and points it at the hosts that an account uses."""

from collections.abc import Mapping
from typing import Any

from onceward_infra.private_keys import KINDS_BY_VENUE, rsa_signature


def new_client(kind: type, origin: str | None, testnet: bool, options: Mapping[str, Any] | None = None) -> Any:
    client = kind({"enableRateLimit": False, "session": None, "timeout": 120_000, "options": dict(options or {})})
    client.ssl_context = False  # The HTTP client's own is used. This only stops ccxt from building another.
    if client.id in KINDS_BY_VENUE:
        client.rsa = rsa_signature
    if testnet:
        # Binance has closed the test network of its futures, in favour of demo trading.
        (client.enable_demo_trading if client.id == "binanceusdm" else client.set_sandbox_mode)(True)
    if origin:
        client.urls["api"] = rebase(client.urls["api"], origin)
    return client


def rebase(urls: Any, origin: str) -> Any:
    """Replace the origin of every URL, however deep. One that was left out would still reach the real venue."""
    if isinstance(urls, dict):
        return {name: rebase(url, origin) for name, url in urls.items()}
    if not isinstance(urls, str) or "://" not in urls:
        return urls
    rest = urls.partition("://")[2]
    return origin.rstrip("/") + rest[len(rest.split("/")[0]) :]
