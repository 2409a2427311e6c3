"""Private order streams, without a transport. Nothing is replayed: a stream carries what happens while it is up."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping

import orjson

from onceward_services.paper.account import Account
from onceward_services.paper.engine import Change, Engine
from onceward_services.paper.faults import DropStream
from onceward_services.paper.injector import Injector
from onceward_services.paper.messages import Json, Request
from onceward_services.paper.records import Fill, Order

_MAX_BACKLOG = 10_000


class Stream(ABC):
    """One connection. `outbox` holds the frames to send, and then None when the venue hangs up."""

    def __init__(self, engine: Engine, faults: Injector, request: Request) -> None:
        self.engine = engine
        self.faults = faults
        self.request = request
        self.outbox: asyncio.Queue[str | None] = asyncio.Queue()
        self.accounts: list[Account] = []
        """Several only on Binance."""
        self.is_subscribed = False
        self.is_closed = False

    def greet(self) -> None:  # noqa: B027
        """Most venues wait for the client to speak first."""

    @abstractmethod
    def answer(self, text: str) -> None: ...

    @abstractmethod
    def report(self, account: Account, order: Order, fill: Fill | None) -> None:
        """Tells of an order's new state, and of the fill that caused it."""

    @property
    def venue_ms(self) -> int:
        return self.engine.now_ms() + self.faults.skew_ms

    def send(self, frame: Json | str) -> None:
        """A client that does not read is cut off."""
        if self.outbox.qsize() >= _MAX_BACKLOG:
            self.close()
        if not self.is_closed:
            self.outbox.put_nowait(frame if isinstance(frame, str) else orjson.dumps(frame).decode())

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.outbox.put_nowait(None)


class Streams:
    def __init__(self, engine: Engine, faults: Injector, kinds: Mapping[str, type[Stream]]) -> None:
        """`kinds` are by the start of their path."""
        self._engine = engine
        self._faults = faults
        self._kinds = kinds
        self._by_account: defaultdict[str, dict[Stream, None]] = defaultdict(dict)
        self._unreported: Fill | None = None
        engine.watchers.append(self._publish)
        faults.on_drop = self._drop

    def connect(self, request: Request) -> Stream | None:
        """None if no venue streams at this path."""
        kind = next((kind for path, kind in self._kinds.items() if request.path.startswith(path)), None)
        if kind is None:
            return None
        stream = kind(self._engine, self._faults, request)
        stream.greet()
        self._enrol(stream)
        return stream

    def receive(self, stream: Stream, text: str) -> None:
        stream.answer(text)
        self._enrol(stream)

    def disconnect(self, stream: Stream) -> None:
        stream.close()
        for account in stream.accounts:
            self._by_account[account.name].pop(stream, None)

    def count(self, name: str) -> int:
        return sum(stream.is_subscribed and not stream.is_closed for stream in self._by_account.get(name, ()))

    def _enrol(self, stream: Stream) -> None:
        for account in stream.accounts:
            self._by_account[account.name][stream] = None
            if self._faults.drops_streams(account.name):
                stream.close()

    def _drop(self, fault: DropStream) -> None:
        for name, streams in self._by_account.items():
            for stream in streams if fault.account in (None, name) else ():
                stream.close()

    def _publish(self, change: Change) -> None:
        """The engine follows each fill with the order that it changed."""
        if isinstance(change, Fill):
            self._unreported = change
        elif isinstance(change, Order):
            fill, self._unreported = self._unreported, None
            streams = self._by_account.get(change.account)
            if streams and change.status != "vanished" and not self._faults.silences_streams(change.account):
                for stream in streams:
                    if stream.is_subscribed:
                        stream.report(self._engine.accounts[change.account], change, fill)
