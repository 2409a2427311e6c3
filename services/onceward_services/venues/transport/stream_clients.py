"""ccxt.pro's clients for the private order streams, cut down to connecting, logging in and keeping alive.

An update only says where to look, what a fill cost, and how a stop stands. So ccxt's parsers and caches are bypassed,
and a client needs no markets.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

import ccxt.pro as ccxt

from onceward_infra.private_keys import rsa_signature
from onceward_schemas.message import Millis
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.wire import Reply

USDM_EVENTS = "ORDER_TRADE_UPDATE/ALGO_UPDATE/listenKeyExpired"


class StreamedFill(NamedTuple):
    """Enough to book it without a read. One that comes again under its id replaces the earlier."""

    id: str
    quantity: Decimal
    """Before any fee, and without a sign."""
    price: Decimal
    fee: Decimal
    fee_asset: str | None
    at: Millis


class Accepted(NamedTuple):
    """The terms at which an order stands, when it is new or has been edited."""

    quantity: Decimal
    trigger_price: Decimal

    @classmethod
    def of(cls, quantity: str | None, trigger_price: str | None) -> "Accepted":
        return cls(Decimal(quantity or 0), Decimal(trigger_price or 0))


class Update(NamedTuple):
    """An order stands as `accepted` says, or else it has traded, triggered or ended."""

    market_id: str
    client_id: str
    venue_id: str
    fill: StreamedFill | None = None
    accepted: Accepted | None = None


class StreamClient:
    """Mixed into a ccxt.pro class. Each connection gets a shallow copy of one instance."""

    connections: ClassVar[Limit]
    """How many one address may open."""
    presets: ClassVar[Mapping[str, Any]] = {}
    tells_of_stops: ClassVar[bool] = True
    """Otherwise it is never trusted."""

    on_update: Callable[[Update], None]
    on_refusal: Callable[[Reply], None]
    is_banned: Callable[[], bool]
    has_socket: asyncio.Future[None]
    timers: list[asyncio.TimerHandle]
    options: dict[str, Any]
    spawn: Callable[..., Any]
    fetch2: Callable[..., Any]
    retired = False

    def route_message(self, client: Any, message: Any) -> None:
        try:
            super().route_message(client, message)  # type: ignore[misc]
        except Exception:
            # Left to ccxt, it would stop reading and keep the connection open.
            client.on_error(ccxt.NetworkError("unreadable"))

    def on_connected(self, client: Any, message: Any = None) -> None:
        if self.retired:  # ccxt cannot stop a connection that is still being made.
            self.spawn(client.close)
        elif not self.has_socket.done():
            self.has_socket.set_result(None)

    def delay(self, after_ms: int, method: Callable[..., Any], *arguments: Any) -> None:
        """ccxt would go on renewing a listen key after the stream has closed."""
        if self.retired:
            return
        now = (loop := asyncio.get_running_loop()).time()
        timer = loop.call_later(after_ms / 1000, self.spawn, method, *arguments)
        self.timers = [*(other for other in self.timers if other.when() > now), timer]

    def __del__(self) -> None:
        """The HTTP client is shared, and not this client's to close."""


class _Binance(StreamClient):
    connections = Limit(300, 300_000)

    def get_private_ws_url(self, market_type: str, listen_key: str) -> str:
        """USD-M sends only the events that are named, and is reported to send nothing if none is. ccxt names none."""
        url = super().get_private_ws_url(market_type, listen_key)  # type: ignore[misc]
        return f"{url}&events={USDM_EVENTS}"

    def handle_order_update(self, client: Any, message: dict[str, Any]) -> None:
        row = message if message["e"] == "executionReport" else message["o"]
        # A spot order that is cancelled takes the cancel's id, and keeps its own in `C`.
        client_id = row.get("caid") or row.get("C") or row["c"]
        accepted = Accepted.of(row.get("q"), row.get("tp") or row.get("P")) if row["X"] == "NEW" else None
        self.on_update(Update(row["s"], client_id, str(row.get("aid") or row["i"]), self._fill(row), accepted))

    @staticmethod
    def _fill(row: dict[str, Any]) -> StreamedFill | None:
        if row.get("x") != "TRADE":
            return None
        fee = Decimal(row.get("n") or 0)  # It is left out when there is none.
        return StreamedFill(str(row["t"]), Decimal(row["l"]), Decimal(row["L"]), fee, row.get("N"), int(row["T"]))

    def _skip(self, *_: Any) -> None:
        """Whatever moves a position is an order's update too. ccxt would read all positions on each connection."""

    handle_acount_update = handle_balance = set_balance_cache = set_positions_cache = _skip  # ccxt's spellings

    async def keep_alive_listen_key(self, params: Any) -> None:
        """ccxt's own renews a key only once. If this fails the key expires, the venue says so, and we start again."""
        self.delay(self.options["listenKeyRefreshRate"], self.keep_alive_listen_key, params)
        with suppress(ConnectionError):
            await self.fetch2("listenKey", ["fapiPrivate"], "PUT", {}, {})

    def handle_event_stream_terminated(self, client: Any, message: dict[str, Any]) -> None:
        client.on_error(ccxt.NetworkError("terminated"))

    def handle_ws_error(self, client: Any, message: dict[str, Any]) -> None:
        self.on_refusal(Reply(int(message["status"]), {}, message.get("error")))
        client.on_error(ccxt.ExchangeError("refused"))


class _Bybit(StreamClient):
    connections = Limit(500, 300_000)
    presets: ClassVar = {"enableUnifiedAccount": True, "enableUnifiedMargin": False}  # Or ccxt asks for them.

    def hmac(self, text: bytes, secret: bytes, *options: Any) -> str:
        """ccxt signs the login with HMAC, whatever the key."""
        if b"PRIVATE KEY" in secret:
            return rsa_signature(text.decode(), secret.decode())
        return str(super().hmac(text, secret, *options))  # type: ignore[misc]

    def handle_order(self, client: Any, message: dict[str, Any]) -> None:
        for row in message["data"]:
            stands = row["orderStatus"] in ("New", "Untriggered")
            accepted = Accepted.of(row.get("qty"), row.get("triggerPrice")) if stands else None
            self.on_update(Update(row["symbol"], row["orderLinkId"], row["orderId"], self._fill(row), accepted))

    @staticmethod
    def _fill(row: dict[str, Any]) -> StreamedFill | None:
        """An order's update has only its totals, so all of its fills count as one."""
        fees = [*(row.get("cumFeeDetail") or {None: row.get("cumExecFee")}).items()]
        if not (filled := Decimal(row.get("cumExecQty") or 0)) or len(fees) != 1 or not fees[0][1]:
            return None
        price, [(asset, fee)] = Decimal(row["cumExecValue"]) / filled, fees
        return StreamedFill(row["orderId"], filled, price, Decimal(fee), asset, int(row["updatedTime"]))


class _Okx(StreamClient):
    connections = Limit(3, 1_000)
    tells_of_stops = False

    def handle_orders(self, client: Any, message: dict[str, Any]) -> None:
        """Stops have a channel of their own, on another connection. The order that one sends is on this one."""
        for row in message["data"]:
            client_id, venue_id = row.get("algoClOrdId") or row["clOrdId"], row.get("algoId") or row["ordId"]
            if row["state"] != "live":
                self.on_update(Update(row["instId"], client_id, venue_id, self._fill(row)))

    @staticmethod
    def _fill(row: dict[str, Any]) -> StreamedFill | None:
        if not (row.get("tradeId") and row.get("fillFee") and Decimal(row["fillSz"])):
            return None
        size, price, fee = Decimal(row["fillSz"]), Decimal(row["fillPx"]), -Decimal(row["fillFee"])
        return StreamedFill(row["tradeId"], size, price, fee, row.get("fillFeeCcy") or None, int(row["fillTime"]))


CLIENTS: dict[str, type[StreamClient]] = {
    exchange_id: type(exchange_id, (mixin, getattr(ccxt, exchange_id)), {})
    for exchange_id, mixin in {"binanceusdm": _Binance, "binance": _Binance, "bybit": _Bybit, "okx": _Okx}.items()
}
