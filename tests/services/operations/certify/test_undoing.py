"""Whatever happens to a run, the ledger ends flat with no order left, or the run says what is left."""

from decimal import Decimal
from itertools import count

import pytest

from onceward_infra.errors import Refusal
from onceward_services.operations.certify.beliefs import BELIEFS
from onceward_services.paper.binance import protocol as binance
from onceward_services.paper.faults import Ban, Canned, Lag, Maintenance, NotFound
from onceward_services.paper.records import OrderRequest
from tests.services.operations.certify.bench import COINS, CRYPTO, Bench
from tests.simulation.venues import VENUES

each_venue = pytest.mark.parametrize("venue", VENUES)


def at_write(bench, number, act):
    """Just before the venue takes that write, counting from 0. Returns a list that is empty until then."""
    numbers, done = count(), []

    def before(request):
        if request.method != "GET" and "listenKey" not in request.path and next(numbers) == number:
            done.append(act())

    bench.before_request = before
    return done


def each_write(venue, first, act, stride):
    """A run for every `stride`th write, which ends with the trial that sent it."""
    for number in count(first, stride):
        bench = Bench(venue)
        done = at_write(bench, number, lambda bench=bench: act(bench))
        bench.at_trial = {
            belief.name: lambda bench=bench, done=done: done and bench.certification.stop.set() for belief in BELIEFS
        }
        bench.run()
        if not done:
            assert number > 20
            return
        yield bench


@each_venue
def test_an_interruption_with_any_write_on_its_way_ends_flat(venue):
    for bench in each_write(venue, 0, lambda bench: bench.certification.stop.set(), stride=5):
        bench.assert_clean()
        assert bench.beliefs("failed") == set()


@each_venue
def test_an_interruption_with_a_reply_lost_and_reads_lagging_ends_flat(venue):
    def act(bench):
        bench.rule("write", reply="never")
        bench.inject(Lag(seconds=3))
        bench.certification.stop.set()

    for bench in each_write(venue, 1, act, stride=11):
        bench.assert_flat()


@each_venue
@pytest.mark.parametrize(
    ("first", "fault"),
    [
        (0, {"reply": "drop"}),
        (1, {"reply": "drop", "late_s": 1.5}),
        (2, {"reply": Canned.page(502), "executes": False}),
    ],
    ids=["lost", "late", "never_arrived"],
)
def test_a_lost_or_late_reply_fails_no_belief_and_ends_flat(venue, first, fault):
    for bench in each_write(venue, first, lambda bench: bench.rule("write", **fault), stride=11):
        bench.assert_flat()
        assert bench.beliefs("failed") == set(), bench.findings
        assert all("may still arrive" in line for line in bench.certificate.left)


def test_on_spot_a_late_sale_is_not_sent_again():
    bench = Bench("binance")
    bench.rule("close", reply="drop", late_s=1.9)
    bench.run()
    bench.assert_clean()


def test_on_spot_a_sale_that_no_deadline_stops_is_never_sent_again(monkeypatch):
    """Were both to arrive, the second would take the owner's coins."""
    bench = Bench("binance")
    monkeypatch.setattr(binance, "_is_overdue", lambda *_: False)
    bench.rule("close", reply="drop", late_s=30)
    bench.run()
    bench.assert_flat()


def test_an_interrupted_run_lists_the_rest_as_not_tried():
    bench = Bench("okx")
    bench.at_trial["stop"] = bench.certification.stop.set
    bench.run()
    assert bench.beliefs("held") == {"deadline", "read_lag", "look_up"}
    assert {bench.findings[name].detail for name in bench.beliefs("not_tried")} == {"The run was interrupted."}


@pytest.mark.parametrize("venue", CRYPTO)
def test_an_entry_whose_reply_is_lost_is_closed_even_if_no_look_up_finds_it(venue):
    bench = Bench(venue)
    bench.at_trial["fees"] = lambda: (bench.inject(NotFound()), bench.rule("entry", reply="drop"))
    bench.run()
    bench.assert_clean()


def test_an_exception_in_a_trial_ends_flat():
    """The source of client ids stands for any bug: it raises once, with a lot open."""
    bench = Bench("binanceusdm")
    draw, calls = bench.certification.random.getrandbits, count()

    def broken(bits):
        if bits > 100 and bench.ledger.position("ETHUSDT") and next(calls) == 0:
            raise RuntimeError("a bug")
        return draw(bits)

    bench.certification.random.getrandbits = broken
    bench.run()
    assert bench.findings["read_lag"].detail == "An internal error: RuntimeError."
    bench.assert_clean()


@each_venue
def test_a_ban_with_a_lot_open_is_waited_out_and_passed_on(venue):
    bench, announced = Bench(venue), []
    bench.certification.announce = announced.append
    bench.at_trial["stop"] = lambda: at_write(bench, 1, lambda: bench.inject(Ban(seconds=40, status=418)))
    bench.run()
    bench.assert_clean()
    assert announced
    requests = bench.paper.ledger().requests
    for ban in announced:
        during = {request.path for request in requests if ban.since + 100 < request.arrived_ms < ban.until}
        # OKX limits each endpoint by itself. A ban is stamped by our reading of the venue's clock, which is behind.
        suspects = {request.path for request in requests if request.fault and abs(request.answered_ms - ban.since) < 60}
        assert suspects - during if venue == "okx" else not during
    assert bench.beliefs("failed") == set()


def test_an_outage_that_outlasts_it_is_answered_with_exactly_what_is_left():
    bench = Bench("binanceusdm")
    bench.at_trial["stop"] = lambda: at_write(bench, 2, lambda: bench.inject(Maintenance(seconds=3600)))
    left = bench.run().left
    [stop] = bench.ledger.open_orders()
    assert left[0] == f"Still held: long {bench.ledger.position('ETHUSDT')} ETH on ETH/USDT:USDT, which the run opened."
    assert any(stop.client_id in line for line in left)
    assert bench.findings["fees"].detail == "An earlier trial could not be undone."


def test_a_lot_that_cannot_be_closed_keeps_its_stop():
    bench = Bench("bybit")
    bench.rule("close", executes=False, reply=bench.profile.refusal, times=None)
    left = bench.run().left
    assert [stop.quantity for stop in bench.ledger.open_stops()] == [bench.ledger.position("ETHUSDT")]
    assert len(bench.ledger.open_orders()) == 1
    assert left[0].startswith("Still held: long 0.008") and "110009" in left[-1]


def test_without_a_deadline_an_entry_that_never_showed_is_not_called_absent():
    bench = Bench("oanda")
    bench.rule("entry", executes=False, reply="drop")
    [line] = bench.run().left
    assert line.startswith("It never showed, and may still arrive: the entry owce")


@each_venue
def test_a_stop_that_fires_is_not_sold_again(venue):
    bench = Bench(venue)

    def crash(request, reply):
        if bench.ledger.open_stops():
            bench.engine.set_price(bench.symbol, bench.engine.prices[bench.symbol] * Decimal("0.95"))
            bench.after_request = lambda _, reply: reply
        return reply

    bench.at_trial["stop"] = lambda: setattr(bench, "after_request", crash)
    bench.run()
    assert any(order.origin == "trigger" for order in bench.ledger.orders)
    bench.assert_clean()


def by_hand(bench, side, quantity, **terms):
    return bench.engine.place(
        "ann", OrderRequest(symbol="ETHUSDT", side=side, quantity=quantity, origin="manual", **terms)
    )


def test_what_the_owner_opens_meanwhile_is_neither_closed_nor_cancelled():
    bench = Bench("binanceusdm")

    def trade():
        by_hand(bench, "buy", Decimal(1))
        by_hand(bench, "buy", Decimal(1), kind="limit", price=Decimal(2000))

    bench.at_trial["reduce_only"] = trade
    [line] = bench.run().left
    assert "might sell yours" in bench.findings["reduce_only"].detail
    assert (bench.ledger.position("ETHUSDT"), [o.origin for o in bench.ledger.open_orders()]) == (1, ["manual"])
    assert "long 1" in line


@pytest.mark.parametrize("venue", ["binance", "binanceusdm"])
def test_a_lot_that_the_owner_sells_meanwhile_is_not_sold_again(venue):
    bench = Bench(venue)

    def sell(request, reply):
        if (held := bench.ledger.position("ETHUSDT")) > Decimal("0.005"):
            by_hand(bench, "sell", held // Decimal("0.001") * Decimal("0.001"))
        return reply

    bench.at_trial["fees"] = lambda: setattr(bench, "after_request", sell)
    bench.run()
    assert all(fill.position.quantity >= 0 for fill in bench.ledger.fills)
    assert bench.ledger.holdings["ETH"] >= COINS if bench.is_spot else bench.certificate.left == ()


def test_a_resume_during_the_run_ends_the_trials():
    bench = Bench("binanceusdm")

    async def in_service(market):
        raise Refusal("It is in service.")

    bench.at_trial["read_lag"] = lambda: setattr(bench.certification, "check_idle", in_service)
    bench.run()
    assert (bench.beliefs("held"), bench.findings["fees"].detail) == ({"deadline", "read_lag"}, "It is in service.")
    bench.assert_clean()


def test_reads_that_fail_by_chance_fail_no_belief():
    bench = Bench("bybit")

    def spoil():
        bench.rule("entry", executes=False, reply="drop")
        bench.process.call_later(15, lambda: bench.rule("look_up", reply="drop", times=8))

    bench.at_trial["fees"] = spoil
    bench.run()
    assert bench.findings["fees"].inconclusive and "could not be read" in bench.findings["fees"].detail
    bench.assert_clean()


def test_a_closed_market_holds_nothing_and_fails_nothing():
    bench = Bench("oanda")
    bench.engine.change_market("EURUSD", halted=True)
    bench.run()
    assert bench.beliefs("held") == bench.beliefs("failed") == set()
    assert "MARKET_HALTED" in bench.findings["fees"].detail
    bench.assert_clean()
