"""Placement and the reconciler with accounts on several addresses."""

import gc
import logging
from contextlib import AsyncExitStack

import pytest
from yarl import URL

from onceward_infra.errors import Refusal
from onceward_infra.settings import Egress, Kafka, Settings
from onceward_schemas.policy import Policy
from onceward_schemas.topics import Topic
from onceward_services.operations.commands.abandoning import leftovers_of
from onceward_services.paper.faults import Ban, Rule
from tests.services.reconciler.conftest import Services
from tests.services.reconciler.test_streams import NEVER_S
from tests.services.reconciler.test_streams import VENUES as AMOUNTS
from tests.services.venues.proxy import Proxy, shows_the_password
from tests.simulation.kafka import values
from tests.simulation.venues import VENUES

PROXIED, LOCAL, OWN = "127.0.0.7", "127.0.0.8", "127.0.0.1"


class Desk:
    """The egress "proxy" comes out at PROXIED, and "local" at LOCAL. Streams pass a relay that notes whence."""

    def __init__(self, paper, exits, file):
        self.paper, self.exits, self.file = paper, exits, file

    async def new_proxy(self, source):
        proxy = await self.exits.enter_async_context(Proxy(URL(self.paper.url).port, source))
        self.file.write_text(proxy.url)
        return proxy

    async def start(self, venue="binanceusdm", policy=None, **egress_by_account):
        self.venue, self.policy = VENUES[venue], Policy(**policy or {})
        self.relay = await self.exits.enter_async_context(Proxy(URL(self.paper.url).port))
        self.services = Services(self.paper, self._settings(egress_by_account))
        await self.services.start(self.exits)
        return self.services

    def reload(self, **egress_by_account):
        for instance in self.services.instances.values():
            instance.reconfigure(self._settings(egress_by_account))

    def _settings(self, egress_by_account):
        fields = {"policy": self.policy, "stream_url": f"ws://127.0.0.1:{self.relay.port}"}
        accounts = {
            name: self.venue.account(name, self.paper.url, egress=egress, **fields)
            for name, egress in egress_by_account.items()
        }
        egress = {"proxy": Egress(proxy_url_file=self.file), "local": Egress(local_address=LOCAL)}
        return Settings(kafka=Kafka(partitions=1), egress=egress, accounts=accounts)

    async def open(self, account):
        sent = self.services.send(account=account, amount=AMOUNTS[self.venue.name])
        await self.services.result(sent, "protected")
        return sent

    async def addresses(self, account=None, after=0):
        requests = (await self.paper.ledger()).requests
        return {each.address for each in requests if account in (None, each.account) and each.number > after}

    async def alert(self, code):
        return await self.services.until(
            lambda: next((a for a in self.services.events("alert") if a.code == code), None)
        )


@pytest.fixture
async def desk(paper, tmp_path):
    async with AsyncExitStack() as exits:
        desk = Desk(paper, exits, tmp_path / "proxy")
        desk.proxy = await desk.new_proxy(PROXIED)
        yield desk


@pytest.mark.parametrize("venue", AMOUNTS)
async def test_orders_sweeps_and_streams_keep_to_their_addresses(desk, paper, venue):
    services = await desk.start(venue, {"sweep_every_s": NEVER_S}, ann="proxy", bob="local")
    lots = [await desk.open("ann"), await desk.open("bob")]
    for account in ("ann", "bob"):
        await paper.wait_for(account, lambda ledger: ledger.streams)
    await paper.set_price("SOLUSDT", 94)
    assert [(await services.result(lot, "closed")).reason for lot in lots] == ["stop_loss"] * 2
    assert [await desk.addresses(name) for name in ("ann", "bob", None)] == [{PROXIED}, {LOCAL}, {PROXIED, LOCAL}]
    assert desk.relay.streams == [LOCAL]


async def test_a_ban_on_one_address_stops_it_in_both_services_and_no_other(desk, paper):
    await paper.inject(Ban(address=PROXIED, status=418, seconds=600))
    services = await desk.start(ann="proxy", bob="local", cat=None)
    for instance in services.instances.values():
        await services.until(lambda: instance.venues.sessions["ann"].banned_until)  # noqa: B023
    told = len((await paper.ledger()).requests)
    services.send(account="ann")
    await desk.open("bob")
    await desk.open("cat")
    assert await desk.addresses(after=told) == {LOCAL, OWN}
    assert {(ban.egress, ban.account) for ban in services.instances["placement"].control.bans} == {("proxy", None)}


@pytest.mark.parametrize("fault", ["down", "hangs", 407, 403])
async def test_a_proxy_that_fails_from_the_start_stops_no_other_account(desk, paper, fault, caplog):
    caplog.set_level(logging.INFO)
    desk.proxy.hangs, desk.proxy.refusal = fault == "hangs", fault
    if fault == "down":
        await desk.proxy.stop()
    services = await desk.start(
        policy={"protect_within_s": 1} if fault in ("down", 407) else {}, ann="proxy", bob="local"
    )
    services.send(account="ann")
    await desk.open("bob")
    if fault in ("down", 407):
        assert "The egress 'proxy' gave no connection" in (await desk.alert("unreachable")).detail
    assert await desk.addresses() == {LOCAL}
    written = [
        record.value
        for topic in (Topic.EVENTS, Topic.CONTROL, Topic.RESULTS)
        for record in values(services.cluster, topic)
    ]
    assert not shows_the_password(f"{written} {[vars(record) for record in caplog.records]}")


async def test_a_stream_that_the_proxy_refuses_does_not_go_round_it_nor_show_the_password(desk, paper, caplog):
    desk.proxy.refuses_streams = True
    services = await desk.start("bybit", ann="proxy")
    await services.until(lambda: services.events("synced"))
    await desk.open("ann")
    await services.until(lambda: "Stream lost" in caplog.text)
    gc.collect()  # An error that nobody has retrieved is logged now.
    assert not shows_the_password(caplog.text)
    assert (desk.relay.streams, (await services.ledger()).streams) == ([], 0)


@pytest.mark.parametrize("how", ["another egress", "another proxy"])
async def test_a_reload_moves_an_open_lot_off_a_dead_proxy(desk, paper, how):
    services = await desk.start(ann="proxy")
    lot = await desk.open("ann")
    await services.ledger(lambda ledger: ledger.streams)
    await desk.proxy.stop()
    await services.ledger(lambda ledger: not ledger.streams)
    before = len((await paper.ledger()).requests)
    await desk.new_proxy("127.0.0.9")
    desk.reload(ann="local" if how == "another egress" else "proxy")

    await services.ledger(lambda ledger: ledger.streams)
    services.send(action="close", amount=None, stop_loss=None)
    await services.result(lot, "closed")
    ledger = await services.ledger(lambda ledger: not ledger.open_orders())
    assert (ledger.position("SOLUSDT"), len(ledger.requests_for("entry"))) == (0, 1)
    assert await desk.addresses(after=before) == {LOCAL if how == "another egress" else "127.0.0.9"}


async def test_an_entry_in_flight_at_a_move_is_sent_once_and_gets_its_stop(desk, paper):
    services = await desk.start(ann="proxy")
    await paper.inject(Rule(account="ann", operation="entry", hold=True))
    sent = services.send()
    await services.ledger(lambda ledger: ledger.entries())
    desk.reload(ann="local")
    await paper.release()
    await services.result(sent, "protected")
    ledger = await services.ledger()
    assert (len(ledger.requests_for("entry")), [stop.quantity for stop in ledger.open_stops()]) == (1, [1])


async def test_a_proxy_file_that_goes_missing_denies_entries_and_still_closes(desk):
    services = await desk.start(ann="proxy")
    lot = await desk.open("ann")
    desk.file.unlink()
    desk.reload(ann="proxy")
    assert "egress.proxy.proxy_url_file" in (await desk.alert("no_key")).detail
    await services.result(services.send(symbol="ETHUSDT"), "denied")
    services.send(action="close", amount=None, stop_loss=None)
    await services.result(lot, "closed")
    assert ((await services.ledger()).position("SOLUSDT"), await desk.addresses()) == (0, {PROXIED})


async def test_an_account_is_not_abandoned_for_want_of_its_proxy(desk):
    settings = (await desk.start(ann="proxy")).settings
    desk.file.unlink()
    with pytest.raises(Refusal, match="cannot be tried without the account's egress"):
        await leftovers_of(desk.services.instances["placement"].world.log, settings, "ann")
