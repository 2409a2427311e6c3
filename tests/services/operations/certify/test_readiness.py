"""When a run is refused, nothing has been sent."""

import socket
from decimal import Decimal

import pytest

from onceward_infra.errors import Refusal
from onceward_infra.ports import LOOPBACK, free_port
from onceward_infra.secrets import Credentials
from onceward_infra.settings import Account, Kafka, Settings
from onceward_schemas.event import Heartbeat, Restricted
from onceward_schemas.result import Reason
from onceward_services.operations.certify.readiness import check_fold, has_no_kafka, is_real_money
from onceward_services.paper.records import OrderRequest
from tests.services.operations.certify.bench import POLICY, Bench
from tests.services.operations.conftest import MARKET, Script


def assert_refused(bench, cause):
    with pytest.raises(Refusal, match=cause):
        bench.run()
    assert {request.method for request in bench.paper.ledger().requests} == {"GET"}


@pytest.mark.parametrize(
    ("venue", "terms", "cause"),
    [
        ("bybit", {}, "not flat: the account holds long 1"),
        ("okx", {"kind": "limit", "price": Decimal(2000)}, "open order on ETH"),
        ("binance", {"kind": "limit", "price": Decimal(2000)}, "open order on ETH"),
    ],
)
def test_a_symbol_with_a_position_or_an_order_is_refused(venue, terms, cause):
    bench = Bench(venue)
    bench.engine.place("ann", OrderRequest(symbol="ETHUSDT", side="buy", quantity=Decimal(1), **terms))
    assert_refused(bench, cause)


@pytest.mark.parametrize("spelling", ["SOLUSDT", " sol/usdt ", "SOL/USDT:USDT", "BINANCE:SOLUSDT.P"])
def test_another_symbol_is_traded_and_the_position_on_the_first_is_left_alone(spelling):
    bench = Bench("binanceusdm")
    bench.engine.place("ann", OrderRequest(symbol="ETHUSDT", side="buy", quantity=Decimal(1)))
    bench.certification.symbol = spelling
    assert bench.run().left == ()
    assert (bench.ledger.position("ETHUSDT"), bench.ledger.position("SOLUSDT")) == (1, 0)
    assert bench.ledger.entries("SOLUSDT") and not bench.beliefs("failed")


def test_an_unlisted_symbol_and_a_lot_over_the_accounts_limit_are_refused():
    bench = Bench("okx")
    bench.certification.symbol = "NOPEUSDT"
    assert_refused(bench, "does not list .NOPEUSDT")
    limited = POLICY.model_copy(update={"max_order_notional": Decimal(50), "allowed_symbols": ("BTCUSDT",)})
    assert_refused(Bench("binanceusdm", policy=limited), "BTC/USDT:USDT is worth 120.00 USDT, over")


def test_the_cost_is_stated_before_any_order_and_may_be_declined():
    bench = Bench("binanceusdm", url="https://venue.invalid")  # The network is in this process.

    async def decline(cost):
        raise Refusal(f"{cost.live} {cost.orders} {cost.notional:.0f} {cost.fees}")

    bench.certification.agree = decline
    assert_refused(bench, "True 41 576 0.58")


@pytest.mark.parametrize(
    ("fields", "is_live"),
    [
        ({"venue": "bybit"}, True),
        ({"venue": "bybit", "base_url": "https://gateway.invalid"}, True),
        ({"venue": "bybit", "base_url": "https://127.0.0.1.invalid"}, True),
        ({"venue": "paper", "base_url": "https://gateway.invalid"}, True),
        ({"venue": "bybit", "testnet": True}, False),
        ({"venue": "bybit", "testnet": True, "base_url": "https://gateway.invalid"}, False),
        ({"venue": "bybit", "base_url": "http://localhost:9000"}, False),
        ({"venue": "paper"}, False),
    ],
)
def test_what_counts_as_real_money(fields, is_live, tmp_path):
    keys = Credentials("ann", "paper-ann")
    assert is_real_money(Account(name="ann", **fields), Settings(data_dir=tmp_path), keys) is is_live


def test_a_relay_on_this_machine_with_a_real_key_is_real_money(monkeypatch):
    bench = Bench("bybit")
    monkeypatch.setenv("PAPER_secret_ann", secret := "0123456789abcdef" * 2)
    bench.engine.set_account("ann", secret=secret)

    async def decline(cost):
        raise Refusal(f"live: {cost.live}")

    bench.certification.agree = decline
    assert_refused(bench, "live: True")


@pytest.mark.parametrize(("token", "is_live"), [("ann", False), ("a" * 32 + "-" + "b" * 32, True)])
def test_on_oanda_the_token_tells_a_relay_from_the_paper_venue(token, is_live):
    account = Account(name="ann", venue="oanda", base_url="http://localhost:9000")
    assert is_real_money(account, Settings(), Credentials(token, "")) is is_live


def test_an_account_on_which_the_services_would_take_no_entry_is_refused():
    bench = Bench("okx")
    bench.engine.set_account("ann", portfolio_margin=True)
    assert_refused(bench, "reduce-only does not hold")


def test_an_account_that_is_only_polled_has_no_stream_to_fail():
    bench = Bench("bybit", url="https://relay.invalid")  # The network is in this process.
    bench.run()
    assert ("stream" in bench.findings, bench.beliefs("failed")) == (False, set())


def test_an_account_in_service_must_be_halted():
    script = Script("ann")
    check_fold(script.fold, "another", MARKET, script.now)
    with pytest.raises(Refusal, match="onceward halt --account ann"):
        check_fold(script.fold, "ann", MARKET, script.now)
    script.write("ann", Restricted(reason=Reason.MANAGE_ONLY, detail="A long outage."))
    with pytest.raises(Refusal, match="in service"):
        check_fold(script.fold, "ann", MARKET, script.now)
    script.write("ann", Restricted(reason=Reason.HALTED, detail="Halted."))
    check_fold(script.fold, "ann", MARKET, script.now)


def test_with_placement_stopped_no_halt_is_needed_but_an_unknown_order_rules_its_symbol_out():
    script = Script("ann")
    script.append(mark=Heartbeat(published=0, leaving=True))
    check_fold(script.fold, "ann", MARKET, script.now)
    script.unknown("ann", "lost")
    with pytest.raises(Refusal, match="unsettled order"):
        check_fold(script.fold, "ann", MARKET, script.now + 3_600_000)


async def test_only_a_local_broker_that_is_not_running_counts_as_no_kafka():
    with socket.create_server((LOOPBACK, free_port())) as server:
        address = f"{LOOPBACK}:{server.getsockname()[1]}"
        assert not await has_no_kafka(Settings(), address)
    assert await has_no_kafka(Settings(), address)
    assert not await has_no_kafka(Settings(kafka=Kafka(bootstrap_servers=address)), address)
