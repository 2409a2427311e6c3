"""With each venue's real limits enforced: we stay within them, and a refusal holds only what it covers."""

from dataclasses import replace
from decimal import Decimal

import pytest

from onceward_services.book.model.priority import Priority
from onceward_services.paper.faults import Canned, Rule
from tests.simulation.incidents.scene import BYBIT, OANDA, OKX, POLICY, SETTLED_S, SPOT, SWEEP_S, SYMBOL, USDM
from tests.simulation.venues import bybit_error, oanda_error, okx_error

VENUES = (USDM, BYBIT, OKX, SPOT, OANDA)
LIMIT_CODES = (403, 10006, 50011, 50061, -1003, -1015)
TOO_FAST = {
    USDM: Canned.error(429, -1003),
    SPOT: Canned.error(429, -1003),
    BYBIT: bybit_error(10006, 429),
    OKX: okx_error(50011, 429),
    OANDA: oanda_error("TOO_MANY_REQUESTS", 429),
}
BUSY = {BYBIT: bybit_error(429, 429), OKX: okx_error(50013, 429)}


def refused(scene):
    requests = scene.sim.venue.ledger().requests
    return [(r.method, r.path) for r in requests if r.status in (403, 418, 429) or r.code in LIMIT_CODES]


def list_markets(scene, number):
    """Each at 100."""
    model = scene.engine.markets["USDJPY" if scene.sim.profile.name == OANDA else SYMBOL]
    quote = "USD" if model.forex else model.quote
    bases = [f"AB{letter}" for letter in "ABCDEFGHIJ"[:number]]
    for base in bases:
        scene.engine.apply(replace(model, symbol=base + quote, base=base, quote=quote))
        scene.engine.prices[base + quote] = Decimal(100)
    scene.engine.forget_past_prices()
    return [base + quote for base in bases]


def seconds_to_close(scene, symbol, **changes):
    began_ms, before = scene.now_ms, len(scene.ledger().closes())
    scene.close(symbol=symbol, **changes)
    scene.wait_until(lambda: len(scene.ledger().closes()) > before, 30)
    return (scene.ledger().requests_for("close")[-1].arrived_ms - began_ms) / 1000


@pytest.mark.parametrize("venue", VENUES)
def test_ten_symbols_with_three_targets_each_are_opened_swept_and_closed_within_the_limits(new_scene, venue):
    scene = new_scene(venue)
    symbols = list_markets(scene, 10)
    targets = [{"price": price, "percent": percent} for price, percent in ((105, 50), (106, 25), (107, 25))]
    targets = [{"price": 105, "percent": 100}] if scene.sim.traits.one_target else targets
    scene.start()
    for symbol in symbols:
        scene.open(symbol, symbol=symbol, amount="4", take_profit=targets)
    scene.wait(2 * SWEEP_S)
    assert refused(scene) == []
    assert {scene.outcome(symbol) for symbol in symbols} == {("protected", None)}
    assert (len(scene.stops()), len(scene.targets())) == (10, 10 * len(targets))
    assert (len(scene.ledger().requests_for("stop")) <= 10, scene.bare_s() < 0.2) == (True, True)

    for symbol in symbols:
        scene.close(f"close {symbol}", symbol=symbol)
    scene.wait_until(lambda: len(scene.ledger().closes()) == 10, 3)
    scene.wait(SWEEP_S)
    assert (refused(scene), scene.open_orders(), scene.alerts_ever()) == ([], [], set())
    assert [symbol for symbol in symbols if scene.result(symbol).pnl is None] == []  # The bookkeeping fits too.


@pytest.mark.parametrize("lots", [1, 2])
@pytest.mark.parametrize(("venue", "reply"), [*TOO_FAST.items(), *BUSY.items()], ids=[*TOO_FAST, *BUSY])
def test_a_lone_429_on_a_read_delays_no_close_by_over_a_second(new_scene, venue, reply, lots):
    """With another lot beside it, the close has to wait for the very read that was refused."""
    scene = new_scene(venue)
    [symbol] = list_markets(scene, 1)
    scene.start()

    def seconds_to_close_one(name, *faults):
        for number in range(lots):
            scene.hold(f"{name}{number}", symbol=symbol, allow_repeat=True)
        for fault in faults:
            scene.faults.add(fault)
        return seconds_to_close(scene, symbol, signal_id=f"close {name}", lot=f"{name}0")

    usual_s = seconds_to_close_one("calm")
    scene.close("close the rest", symbol=symbol)
    scene.wait(SWEEP_S)
    assert seconds_to_close_one("s", Rule(operation="read", executes=False, reply=reply)) - usual_s <= 1
    scene.wait(SWEEP_S)
    assert (len(refused(scene)), scene.outcome("s0")) == (1, ("closed", "signal"))


@pytest.mark.parametrize(("venue", "reply"), [*BUSY.items(), (BYBIT, TOO_FAST[BYBIT]), (OKX, TOO_FAST[OKX])])
def test_reads_that_are_refused_again_and_again_hold_no_close(new_scene, venue, reply):
    scene = new_scene(venue).start()
    scene.hold()
    scene.faults.add(Rule(operation="positions", times=None, executes=False, reply=reply))
    scene.wait(120)
    assert seconds_to_close(scene, SYMBOL) < 3.2  # The account is out of sync, so the close gives a resync 3 s.


@pytest.mark.parametrize("venue", VENUES)
def test_bookkeeping_at_full_tilt_delays_no_entry_stop_or_close(new_scene, venue):
    scene = new_scene(venue)
    [symbol] = list_markets(scene, 1)
    [reconciler] = scene.start().sim.running("reconciler")
    session = reconciler.instance.venues.sessions["a"]

    async def keep_books():
        while True:
            await session.at(Priority.BOOKKEEPING).fills(session.endpoint.markets.get(symbol), session.now())

    tasks = [reconciler.process.start(keep_books()) for _ in range(4)]
    scene.wait(10)
    began_ms = scene.now_ms
    scene.hold(symbol=symbol)
    assert max(r.arrived_ms for r in scene.ledger().requests if r.method != "GET") < began_ms + 400
    assert seconds_to_close(scene, symbol) < 0.3
    assert (refused(scene), any(task.done() for task in tasks)) == ([], False)


def test_a_ban_by_spots_host_holds_no_futures_order_and_is_kept_by_every_service(new_scene):
    scene = new_scene(USDM).start()
    scene.hold()
    scene.kill()
    teapot = Canned(status=418, body='{"code":-1003,"msg":"Banned."}', headers={"Retry-After": "600"})
    scene.faults.add(Rule(venue="spot", times=None, executes=False, reply=teapot))
    scene.start().wait(5)
    assert refused(scene) == [("GET", "/sapi/v1/account/apiRestrictions")]
    assert seconds_to_close(scene, SYMBOL) < 0.5

    scene.wait(SETTLED_S)
    scene.kill()
    scene.start().wait(5)
    scene.hold("s2", symbol="ETHUSDT", amount="0.1", stop_loss="5%")
    assert len(refused(scene)) == 1


def test_a_flatten_during_handovers_draws_no_ban_on_bybit(new_scene):
    """The new owner cannot see what the last one has just spent."""
    names = [f"c{number}" for number in range(40)]
    scene = new_scene(BYBIT, accounts=names, partitions=2).start()
    scene.wait(5)
    for number in range(3):
        scene.open(f"s{number}", account=None, group="all", allow_repeat=True)
        scene.wait(6)
    assert {scene.position(name) for name in names} == {3}

    scene.command("flatten")
    for _ in range(2):
        scene.wait(1)
        old = scene.running()
        scene.sim.start("placement")
        scene.sim.start("reconciler")
        scene.wait(0.3)
        scene.shut_down(*old)
    scene.wait(25)
    assert refused(scene) == []
    assert {(scene.position(name), *scene.open_orders(name)) for name in names} == {(0,)}


def test_a_stream_of_more_urgent_reads_on_one_endpoint_starves_no_sweep(new_scene):
    scene = new_scene(OKX).start()
    scene.hold()
    [reconciler] = scene.sim.running("reconciler")
    session = reconciler.instance.venues.sessions["a"]

    async def keep_asking():
        while True:
            await session.at(Priority.RESOLVE).open_orders(session.endpoint.markets.get(SYMBOL))

    began_ms, tasks = scene.now_ms, [reconciler.process.start(keep_asking()) for _ in range(20)]
    scene.wait(4 * SWEEP_S)
    sweeps = [request for request in scene.ledger().requests_for("positions") if request.arrived_ms > began_ms]
    assert (len(sweeps) >= 4, refused(scene), any(task.done() for task in tasks)) == (True, [], False)


def test_many_unknown_stops_on_okx_do_not_starve_the_snapshot_that_a_close_waits_for(new_scene):
    """Beside a foreign position, a lot whose attached stop never came is closed once that is judged absent."""
    scene = new_scene(OKX)
    scene.owner_trades("buy", 10)
    scene.start()
    scene.faults.add(Rule(operation="entry", times=None, lose_attached=True))
    scene.faults.add(Rule(operation="stop", times=None, executes=False, reply=scene.sim.profile.refusal))
    for number in range(8):
        scene.open(f"s{number}", allow_repeat=True)
    scene.wait(SETTLED_S + SWEEP_S)
    assert (len(scene.ledger().entries()) > 4, scene.position(), refused(scene)) == (True, 10, [])
    entries, closes = (scene.ledger().requests_for(leg) for leg in ("entry", "close"))
    waited_s = (closes[-1].arrived_ms - entries[-1].arrived_ms) / 1000
    assert waited_s < POLICY.send_window_s + POLICY.absent_after_s + 5
