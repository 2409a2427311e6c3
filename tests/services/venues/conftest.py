"""One account's adapter, through its real client and over HTTP, with no Kafka and no book."""

from contextlib import AsyncExitStack
from decimal import Decimal
from itertools import count
from random import Random

import pytest

from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks
from onceward_schemas.event import Ack, Intent, Leg, Terms
from onceward_schemas.signal import Level, Side
from onceward_services.book.model.ids import first_stop_id
from onceward_services.book.model.priority import Priority
from onceward_services.journal.bans import Bans
from onceward_services.paper.faults import Rule
from onceward_services.paper.limits import Limits
from onceward_services.runtime.instance import wall_ms
from onceward_services.venues.adapter import OrderRef
from onceward_services.venues.registry import Venues
from onceward_services.venues.transport.wire import new_http_client
from tests.services.paper.conftest import paper  # noqa: F401
from tests.simulation.venues import VENUES


class Counter:
    """The account "ann" at a venue. Sizes are given in the base asset, and prices in percent of the market's."""

    def __init__(self, venue, paper, session, bans):  # noqa: F811
        self.venue, self.paper, self.session, self.bans = venue, paper, session, bans
        self.adapter, self.symbol, self._numbers = session.at(Priority.PROTECT), venue.symbols[0], count()

    async def open(self):
        await self.session.endpoint.read_markets(self.adapter)
        self.market = self.session.endpoint.markets.get(self.symbol)
        self.price = await self.adapter.price(self.market)

    def at(self, percent):
        return (self.price * percent / 100).quantize(self.market.tick)

    def contracts(self, size):
        return self.market.quantity_of(Decimal(size), self.price)

    def _intent(self, leg, size, at, **fields):
        fields = {"deadline": self.session.now() + 5_000, "price": at and self.at(at)} | fields
        client_id = f"ow{next(self._numbers):029}0"
        return Intent(client_id=client_id, lot="lot", leg=leg, side=Side.LONG, quantity=self.contracts(size), **fields)

    def entry(self, size=10, at=None, **fields):
        intent, traits = self._intent(Leg.ENTRY, size, at, **fields), self.adapter.traits
        attaches = traits.attaches_stop == "always" or (traits.attaches_stop == "market" and at is None)
        terms = Terms(
            market=self.market,
            traits=traits,
            reference_price=self.price,
            stop=Level(value=self.at(95)),
            attached_stop=self.at(95) if attaches else None,
            first_stop_id=first_stop_id(intent.client_id),
            first_stop_deadline=0,
            position_read_at=0,
        )
        return OrderRef(intent, terms, intent, None, frozenset())

    def exit(self, entry, leg, size, at=None):
        return entry._replace(intent=self._intent(leg, size, at))

    async def place(self, order):
        return await self.adapter.place(order.intent, order.terms)

    async def placed(self, order):
        assert isinstance(outcome := await self.place(order), Ack), outcome
        return order

    async def fault(self, operation, **rule):
        return await self.paper.inject(Rule(account="ann", operation=operation, **rule))

    async def ledger(self):
        return await self.paper.account("ann")


@pytest.fixture(params=VENUES)
def venue(request):
    return VENUES[request.param]


@pytest.fixture
async def counter(paper, venue):  # noqa: F811
    await paper.set_limits(Limits.lifted())
    await paper.set_account("ann", kind=venue.kind)
    async with AsyncExitStack() as exits:
        http, tasks = await exits.enter_async_context(new_http_client()), await exits.enter_async_context(Tasks())
        settings, announced = Settings(accounts={"ann": venue.account("ann", paper.url)}), []
        venues = Venues(settings, http, tasks, Bans(), announced.append, wall_ms, Random())
        venues.share = 1
        counter = Counter(venue, paper, venues.sessions["ann"], announced)
        await counter.open()
        yield counter
