"""One account on a small exchange, with one market. A subclass speaks a venue's protocol, from its documentation."""

import re
import time
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count

from aiohttp import web

FEE_RATE = Decimal("0.0005")


def now():
    return int(time.time() * 1000)


def route(method, path):
    def mark(handler):
        handler.route = method, re.compile(path)
        return handler

    return mark


class Refused(Exception):
    def __init__(self, status, body):
        self.status, self.body = status, body


@dataclass
class Order:
    id: str
    client_id: str | None
    size: Decimal
    """Negative for a sale."""
    limit: Decimal | None = None
    reduces: bool = False
    trigger: Decimal | None = None
    on_fall: bool = False
    kind: str = ""
    state: str = "open"
    """Or "fired", "filled" or "cancelled"."""
    filled: Decimal = Decimal(0)
    average: Decimal | None = None
    sent: "Order | None" = None
    at: int = field(default_factory=now)
    odd: dict = field(default_factory=dict)
    """Laid over its row."""

    @property
    def side(self):
        return "buy" if self.size > 0 else "sell"


@dataclass
class Trade:
    id: str
    order: Order
    size: Decimal
    price: Decimal
    at: int = field(default_factory=now)

    @property
    def fee(self):
        return abs(self.size) * self.price * FEE_RATE


class Exchange:
    def __init__(self):
        self.price, self.position, self.hedged, self.isolated = Decimal(100), Decimal(0), False, False
        self.orders, self.trades, self.requests = [], [], []
        self.payments = []
        """Of funding: an id, the amount received and a time."""
        self.odd_markets, self.odd_positions = [], []
        self.lose = set()
        """ "order" or "stop": the next one executes, and its reply is lost."""
        self.canned = {}
        """A status and a body, by the name of a handler."""
        self.ids = map(str, count(1_900_000_000_000_000_001))
        self._is_lost = False

    def add(self, client_id, size, **terms):
        order = Order(next(self.ids), client_id, Decimal(size), **terms)
        self.orders.append(order)
        kind = "stop" if order.trigger else "order"
        self._is_lost = kind in self.lose
        self.lose.discard(kind)
        if not (order.trigger or order.limit):
            self.execute(order)
        return order

    def execute(self, order):
        size = order.size
        if order.reduces:
            size = max(size, -max(self.position, 0)) if size < 0 else min(size, max(-self.position, 0))
        order.state, order.filled = "filled" if size == order.size else "cancelled", abs(size)
        if size:
            order.average, self.position = self.price, self.position + size
            self.trades.append(Trade(next(self.ids), order, size, self.price))

    def move(self, price):
        self.price = Decimal(price)
        for stop in self.standing():
            if self.price <= stop.trigger if stop.on_fall else self.price >= stop.trigger:
                self.fire(stop)

    def standing(self):
        return [order for order in self.orders if order.trigger and order.state == "open"]

    def plain(self):
        return [order for order in self.orders if not order.trigger]

    def entries(self):
        return [order for order in self.plain() if not order.reduces]

    async def handle(self, request):
        query = dict(request.query) | (await request.json() if request.can_read_body else {})
        for name in dir(self):
            method, path = getattr(getattr(self, name), "route", (None, None))
            if method == request.method and (match := path.fullmatch(request.path)):
                self.requests.append((name, query, request.headers))
                self._is_lost = False
                try:
                    status, body = self.canned.get(name) or (
                        200,
                        self.wrap(getattr(self, name)(query, *match.groups())),
                    )
                except Refused as refusal:
                    status, body = refusal.status, refusal.body
                if self._is_lost:
                    request.transport.abort()
                return web.json_response(body, status=status)
        self.requests.append(("unknown", request.path, request.headers))
        return web.Response(status=404)


def between(items, start, end, most, time=lambda item: item.at):
    """The newest first."""
    found = [item for item in reversed(items) if int(start or 0) <= time(item) <= int(end or 2 * now())]
    return found[: int(most)]
