"""Each adapter through an egress, over TLS as at a real venue. The venue's ledger says where a request came from."""

import ssl
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from random import Random

import aiohttp
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

from onceward_infra.settings import Account, Egress, Kafka, Settings
from onceward_infra.tasks import Tasks
from onceward_schemas.event import Reject, Unknown
from onceward_services.book.model.priority import Priority
from onceward_services.journal.bans import Bans
from onceward_services.paper.faults import Skew
from onceward_services.paper.limits import Limits
from onceward_services.reconciler.marks import MarkReader
from onceward_services.runtime.instance import wall_ms
from onceward_services.venues.adapter import Pushback, ReadFailed
from onceward_services.venues.registry import Venues
from onceward_services.venues.streams import Streams
from onceward_services.venues.transport import connections
from onceward_services.venues.transport.wire import Request, new_http_client
from tests.services.venues.conftest import Counter
from tests.services.venues.proxy import Proxy, shows_the_password
from tests.simulation.venues import VENUES

PROXIED = Egress(proxy_url_env="PROXY")
on_two_wires = pytest.mark.parametrize("venue", [VENUES["binanceusdm"], VENUES["oanda"]], ids=["ccxt", "oanda"])


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context for 127.0.0.1, which onceward trusts."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    pem, file = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem) + private)
    monkeypatch.setattr(connections, "tls_context", lambda: ssl.create_default_context(cafile=file))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file)
    return context


@pytest.fixture
async def exits():
    async with AsyncExitStack() as exits:
        yield exits


@pytest.fixture
async def venues_of(exits):
    async def venues_of(settings):
        http, tasks = await exits.enter_async_context(new_http_client()), await exits.enter_async_context(Tasks())
        return Venues(settings, http, tasks, Bans(), lambda _: None, wall_ms, Random())

    return venues_of


@pytest.fixture
async def through(paper, venue, tls, exits, venues_of, monkeypatch):
    async def through(egress=PROXIED, *, plain=False, proxy_tls=None):
        """The proxy comes out at 127.0.0.7. The environment names another, which comes out at 127.0.0.66."""
        await paper.set_limits(Limits.lifted())
        await paper.set_account("ann", kind=venue.kind)
        url = URL(paper.url)
        front = await exits.enter_async_context(Proxy(url.port, tls=tls))
        if not plain:
            url = url.with_scheme("https").with_port(front.port)
        proxy = await exits.enter_async_context(Proxy(url.port, "127.0.0.7", proxy_tls))
        stranger = await exits.enter_async_context(Proxy(url.port, "127.0.0.66"))
        monkeypatch.setenv("PROXY", proxy.url)
        for variable in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            for spelling in (variable, variable.upper()):
                monkeypatch.setenv(
                    spelling, "" if variable == "no_proxy" else stranger.url.replace("s3cr@t/pass#", "x")
                )
        account = venue.account("ann", str(url), egress="out")
        venues = await venues_of(settings := Settings(egress={"out": egress}, accounts={"ann": account}))
        venues.share = 1
        await (counter := Counter(venue, paper, venues.sessions["ann"], [])).open()
        counter.settings, counter.venues, counter.front = settings, venues, front
        return counter, proxy

    return through


async def addresses(paper):
    return {request.address for request in (await paper.ledger()).requests}


@pytest.mark.parametrize(
    ("egress", "address"), [(PROXIED, "127.0.0.7"), (Egress(local_address="127.0.0.8"), "127.0.0.8")]
)
async def test_every_request_leaves_from_the_egress(through, paper, egress, address):
    counter, proxy = await through(egress)
    await counter.placed(counter.entry())
    assert len((await counter.ledger()).entries()) == 1
    assert await addresses(paper) == {address}
    assert all(head.startswith("CONNECT") for _, head in proxy.calls)


@on_two_wires
async def test_a_proxy_is_called_over_tls_and_from_the_local_address(through, paper, tls):
    counter, proxy = await through(Egress(proxy_url_env="PROXY", local_address="127.0.0.8"), proxy_tls=tls)
    await counter.placed(counter.entry())
    assert ({caller for caller, _ in proxy.calls}, await addresses(paper)) == ({"127.0.0.8"}, {"127.0.0.7"})


@on_two_wires
@pytest.mark.parametrize(
    ("fault", "plain", "words"),
    [
        ("down", False, "cannot be reached: Connection refused"),
        ("hangs", False, "None was made within"),
        (407, False, "refused the user name or password"),
        (407, True, "refused the user name or password"),
        (429, False, "would not connect to the venue (HTTP 429)"),
    ],
)
async def test_an_order_that_got_no_connection_was_never_sent(through, paper, monkeypatch, fault, plain, words):
    counter, proxy = await through(plain=plain)
    monkeypatch.setattr(connections, "CONNECT_WITHIN_S", 0.05 if fault == "hangs" else 5)
    proxy.hangs, proxy.refusal = fault == "hangs", fault
    await (proxy.stop() if fault == "down" else proxy.hang_up())
    with pytest.raises(ReadFailed, match="The egress 'out'") as failure:
        await counter.adapter.price(counter.market)
    outcome = await counter.place(counter.entry())
    assert (type(outcome), outcome.reason) == (Reject, "venue_unreachable")
    assert words in outcome.detail
    assert not shows_the_password(f"{outcome!r} {failure.value!r}")
    assert not (await counter.ledger()).requests_for("entry")
    assert (await addresses(paper), counter.session.banned_until) == ({"127.0.0.7"}, 0)


@on_two_wires
async def test_an_order_whose_reply_the_proxy_loses_is_unknown(through):
    counter, proxy = await through()
    proxy.loses_replies = True
    assert isinstance(await counter.place(counter.entry()), Unknown)
    assert len((await counter.ledger()).requests_for("entry")) == 1


@on_two_wires
async def test_a_proxys_own_page_proves_nothing_and_its_password_is_taken_out(through):
    counter, proxy = await through(plain=True)
    proxy.refusal = 502
    await proxy.hang_up()
    with pytest.raises(ReadFailed, match=r"Basic \[redacted\]"):
        await counter.adapter.price(counter.market)
    assert isinstance(await counter.place(counter.entry()), Unknown)


@pytest.mark.parametrize("venue", [VENUES["binanceusdm"]])
async def test_a_cancel_that_is_refused_a_connection_may_have_had_an_earlier_try(through):
    counter, proxy = await through()
    await proxy.stop()
    reply = await counter.session.exchange(Request("DELETE", "fapiPrivate", "order", {}), 5)
    assert reply.may_have_executed


@pytest.mark.parametrize("venue", ["bitget", "gate", "kucoinfutures"])
async def test_the_generic_adapter_has_no_other_way_out(venue, venues_of, exits, paper, monkeypatch):
    relay = await exits.enter_async_context(Proxy(URL(paper.url).port))
    monkeypatch.setenv("KEY", "a-key-of-no-use")
    keys = {"api_key_env": "KEY", "secret_env": "KEY", "passphrase_env": "KEY"}
    account = Account(name="ann", venue=venue, base_url=f"http://127.0.0.1:{relay.port}", egress="out", **keys)
    venues = await venues_of(Settings(egress={"out": Egress(local_address="127.0.0.8")}, accounts={"ann": account}))
    relay.refusal = 500
    with pytest.raises(ReadFailed):
        await venues.sessions["ann"].endpoint.read_markets(venues.sessions["ann"].at(Priority.RESOLVE))
    assert {caller for caller, _ in relay.calls} == {"127.0.0.8"}


async def test_with_no_proxy_url_not_even_the_clock_is_read(venues_of, paper):
    account = Account(name="ann", venue="paper", base_url=paper.url, egress="out")
    venues = await venues_of(Settings(egress={"out": Egress(proxy_url_env="UNSET")}, accounts={"ann": account}))
    await venues.start()
    assert "UNSET (egress.out.proxy_url_env) is not set" in venues.sessions["ann"].key_fault
    assert not await addresses(paper)


async def test_an_egress_is_shared_between_instances_by_its_accounts(venues_of, paper):
    settings = Settings(kafka=Kafka(partitions=4))
    names = [[name for name in map(str, range(60)) if settings.partition_of(name) == part] for part in range(4)]
    on = dict.fromkeys([*names[0][:3], names[1][0]], "a") | {names[0][3]: "b", names[2][0]: None}
    accounts = {name: Account(name=name, venue="paper", base_url=paper.url, egress=on[name]) for name in on}
    egress = {"a": Egress(local_address="127.0.0.2"), "b": Egress(local_address="127.0.0.3")}
    settings = Settings(kafka=settings.kafka, egress=egress, accounts=accounts)
    first, second = await venues_of(settings), await venues_of(settings)
    first.assign(frozenset({0}))
    second.assign(frozenset({1, 2, 3}))

    def shares(venues):
        """Of one service. The other has as much."""
        return {place.egress: 2 * endpoint.share() for place, endpoint in venues.endpoints.items()}

    assert (shares(first), shares(second)) == ({"a": 0.75, "b": 1, None: 0.25}, {"a": 0.25, "b": 0, None: 0.75})
    spent, other = first.sessions[names[0][0]], first.sessions[names[0][3]]
    spent.endpoint.budget.spend(2_400, now := spent.now())
    assert [each.endpoint.budget.affords(1, Priority.ENTER, now) for each in (spent, other)] == [False, True]

    del accounts[names[1][0]]
    first.configure(Settings(kafka=settings.kafka, egress=egress, accounts=accounts))
    assert shares(first)["a"] == 1


@pytest.mark.parametrize(
    "venue", [VENUES[name] for name in ("binanceusdm", "binance", "bybit", "okx")], ids=lambda venue: venue.name
)
async def test_a_stream_is_tunnelled_through_the_proxy(through, paper, exits):
    counter, _ = await through()
    tasks = await exits.enter_async_context(Tasks())
    Streams(counter.settings, counter.venues, tasks, enabled=True).want("ann", Priority.PROTECT, lambda _: None)
    await paper.wait_for("ann", lambda ledger: ledger.streams)
    assert {caller for caller, _ in counter.front.calls} == {"127.0.0.7"}


async def two_addresses(venues_of, paper):
    egress = {"a": Egress(local_address="127.0.0.2"), "b": Egress(local_address="127.0.0.3")}
    accounts = {name: Account(name=name, venue="paper", base_url=paper.url, egress=name) for name in egress}
    venues = await venues_of(Settings(egress=egress, accounts=accounts))
    venues.share = 1
    return venues, venues.sessions["a"], venues.sessions["b"]


async def test_the_markets_and_limits_that_one_address_reads_serve_all(venues_of, paper, monkeypatch):
    monkeypatch.setattr("onceward_services.venues.registry.START_S", 60)
    await paper.set_limits(Limits.lifted())
    venues, first, second = await two_addresses(venues_of, paper)
    usual = second.endpoint.budget.limits
    await venues.start()
    assert [request.operation for request in (await paper.ledger()).requests].count("markets") == 1
    assert first.endpoint.budget.limits == second.endpoint.budget.limits != usual


async def test_a_late_answer_on_one_address_does_not_undo_a_step_that_another_has_seen(venues_of, paper):
    _, slow, quick = await two_addresses(venues_of, paper)
    await quick.endpoint.read_clock(quick.at(Priority.RESOLVE))

    class Overtaken:
        async def server_time(self):
            before = await slow.at(Priority.RESOLVE).server_time()
            await paper.inject(Skew(ahead_s=600))
            await quick.endpoint.read_clock(quick.at(Priority.RESOLVE))
            return before

    await slow.endpoint.read_clock(Overtaken())
    assert slow.now() > wall_ms() + 500_000


async def test_a_held_symbol_is_priced_from_an_address_that_is_not_banned(venues_of, paper):
    _, sound, banned = await two_addresses(venues_of, paper)
    await sound.endpoint.read_markets(sound.at(Priority.RESOLVE))
    banned.endpoint.push_back(Pushback(whole_address=True, until=banned.now() + 600_000, cause="Too many."), "b")
    market = sound.endpoint.markets.get("SOLUSDT")
    assert [mark.price for mark in await MarkReader().read([(sound, market), (banned, market)])] == [100]


@pytest.mark.parametrize("venue", [VENUES["bybit"]])
@pytest.mark.parametrize("plain", [False, True])
async def test_the_error_of_a_refused_stream_holds_no_password(through, plain):
    counter, proxy = await through(plain=plain)
    proxy.refusal = 403
    await proxy.hang_up()
    with pytest.raises(aiohttp.ClientError, match="403") as failure:
        await counter.session.endpoint.http.ws_connect(counter.session.account.base_url)
    assert not shows_the_password(repr([failure.value, failure.value.__context__]))


@pytest.mark.parametrize(
    ("egress", "words"),
    [(PROXIED, "unencrypted"), (Egress(local_address="192.0.2.1"), "cannot send from 192.0.2.1")],
    ids=["a distant proxy without TLS", "an address that the machine lacks"],
)
async def test_an_egress_that_cannot_be_used_sends_nothing(venues_of, paper, exits, monkeypatch, egress, words):
    proxy = await exits.enter_async_context(Proxy(URL(paper.url).port, "127.0.0.7"))
    monkeypatch.setenv("PROXY", proxy.url)
    monkeypatch.setattr(connections, "is_loopback", lambda _: False)
    account = Account(name="ann", venue="paper", base_url=paper.url, egress="out")
    session = (await venues_of(Settings(egress={"out": egress}, accounts={"ann": account}))).sessions["ann"]
    with pytest.raises(ReadFailed, match=words):
        await session.at(Priority.RESOLVE).server_time()
    assert (proxy.calls, await addresses(paper)) == ([], set())
