"""OKX counts each endpoint by itself: a private one by user, a public one by address, and some by instrument too."""

from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.routes import Route

IN_TWO_SECONDS = {
    "public/time": 10,
    "public/instruments": 20,
    "public/mark-price": 10,
    "market/mark-price-candles": 20,
    "trade/order": 60,
    "trade/order-algo": 20,
    "trade/orders-pending": 60,
    "trade/orders-algo-pending": 20,
    "trade/orders-algo-history": 20,
    "trade/fills": 60,
    "trade/fills-history": 10,
    "trade/cancel-order": 60,
    "trade/cancel-algos": 20,
    "account/bills": 5,  # In one second.
    "account/bills-archive": 5,
    "account/positions": 10,
    "account/balance": 10,
    "account/config": 5,
    "account/leverage-info": 20,
}
"""Of the reads and the cancels."""
BY_INSTRUMENT = ("public/mark-price", "trade/order", "trade/cancel-order", "trade/cancel-algos")


def is_public(path: str) -> bool:
    return path.startswith(("public/", "market/"))


def route_of(path: str, instrument: str | None) -> Route:
    name = f"{path} {instrument}" if path in BY_INSTRUMENT else path
    return Route(name, Limit(IN_TWO_SECONDS[path], 2_000), by_address=is_public(path))
