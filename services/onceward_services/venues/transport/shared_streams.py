"""One connection for the order streams of several accounts, as Binance allows.

Each account keeps a client of its own, for its key and its updates. One more, the carrier, holds the socket.
"""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import ccxt.pro as ccxt

from onceward_services.venues.transport.stream_clients import USDM_EVENTS
from onceward_services.venues.transport.wire import Reply

MOST_ACCOUNTS = 20
"""USD-M's listen keys all go in the address, and a connection that drops takes so many streams with it."""
GATHER_S = 10.0
ENDINGS = ("listenKeyExpired", "eventStreamTerminated")
ORDER_EVENTS = ("ORDER_TRADE_UPDATE", "ALGO_UPDATE", "executionReport")


class SharedConnection(ABC):
    """Accounts join it until it is full or `GATHER_S` has passed. It then connects, and lasts while any is left."""

    def __init__(self, carrier: Any) -> None:
        self.carrier, self.is_complete = carrier, asyncio.Event()
        carrier.handle_message = self._route
        self._members: dict[Any, asyncio.Future[None]] = {}  # By client.
        self._by_name: dict[object, Any] = {}  # Clients, by what the venue calls their streams.
        self._is_deserted = asyncio.get_running_loop().create_future()

    def join(self, client: Any) -> asyncio.Future[None]:
        """The future ends with this account's stream, as `watch_orders` would. Cancel it to leave."""
        stream = self._members[client] = asyncio.get_running_loop().create_future()
        stream.add_done_callback(lambda _: self._leave(client))
        if len(self._members) == MOST_ACCOUNTS:
            self.is_complete.set()
        return stream

    async def run(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(GATHER_S):
                await self.is_complete.wait()
        self.is_complete.set()
        if not self._members:
            return
        watching = asyncio.ensure_future(self._watch())
        try:
            await asyncio.wait([watching, self._is_deserted], return_when=asyncio.FIRST_COMPLETED)
            error = watching.exception() if watching.done() and not watching.cancelled() else None
            for client in self._members:
                self._end(client, error or ccxt.NetworkError("closed"))
        finally:
            watching.cancel()

    @abstractmethod
    async def _watch(self) -> None:
        """Until the connection ends."""

    @abstractmethod
    def _route(self, socket: Any, message: dict[str, Any]) -> None: ...

    def _pass_on(self, name: object, event: dict[str, Any]) -> None:
        client: Any = self._by_name.get(name)
        if client not in self._members:
            return
        try:
            if event["e"] in ENDINGS:
                self._end(client, ccxt.NetworkError("terminated"))
            elif event["e"] in ORDER_EVENTS:
                client.handle_order_update(None, event)
        except Exception:  # One account's odd update does not cost the others their streams.
            self._end(client, ccxt.NetworkError("unreadable"))

    def _end(self, client: Any, error: BaseException) -> None:
        if (stream := self._members.get(client)) and not stream.done():
            stream.set_exception(error)

    def _leave(self, client: Any) -> None:
        del self._members[client]
        if self.is_complete.is_set() and not self._members:
            self._is_deserted.set_result(None)


class _Usdm(SharedConnection):
    async def _watch(self) -> None:
        await asyncio.gather(*map(self._fetch_listen_key, self._members))
        if query := "&".join(f"listenKey={key}&events={USDM_EVENTS}" for key in self._by_name):
            base = self.carrier.get_ws_url("linear", "private").removesuffix("/ws")
            await self.carrier.watch(f"{base}/stream?{query}", "orders")

    async def _fetch_listen_key(self, client: Any) -> None:
        try:
            key = (await client.fetch2("listenKey", ["fapiPrivate"], "POST", {}, {}))["listenKey"]
            if key in self._by_name:  # Two names for one account at the venue. The second gets another connection.
                raise KeyError
        except (ConnectionError, KeyError, TypeError) as error:
            self._end(client, error)
        else:
            self._by_name[key] = client
            client.delay(client.options["listenKeyRefreshRate"], client.keep_alive_listen_key, {})

    def _route(self, socket: Any, message: dict[str, Any]) -> None:
        """A stream's name is its listen key, and perhaps `@` and the event."""
        self._pass_on(message["stream"].partition("@")[0], message["data"])


class _Spot(SharedConnection):
    async def _watch(self) -> None:
        if self.carrier.is_banned():  # Since the accounts joined.
            return
        url = self.carrier.urls["api"]["ws"]["ws-api"]["spot"]
        self._asking = {str(number): client for number, client in enumerate(self._members)}
        waits = []
        for request_id, client in self._asking.items():
            request = {"id": request_id, "method": "userDataStream.subscribe.signature"}
            waits.append(self.carrier.watch(url, "orders", request | {"params": client.sign_params({})}, request_id))
        await waits[0]  # They are all one future.

    def _route(self, socket: Any, message: dict[str, Any]) -> None:
        if "event" in message:
            self._pass_on(message.get("subscriptionId"), message["event"])
        elif (client := self._asking.get(message["id"])) is None:  # A refusal of the whole connection.
            self.carrier.handle_ws_error(socket, message)
        elif message["status"] == 200:
            self._by_name[message["result"]["subscriptionId"]] = client
        else:
            client.on_refusal(Reply(int(message["status"]), {}, message.get("error")))
            self._end(client, ccxt.ExchangeError("refused"))


SHARED: dict[str, type[SharedConnection]] = {"binanceusdm": _Usdm, "binance": _Spot}
"""By ccxt's id. A connection to Bybit or OKX logs in as one account."""
