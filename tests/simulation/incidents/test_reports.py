"""What people read about a lot and an outage, against the venue's ledger."""

import re
from decimal import Decimal
from itertools import dropwhile

import pytest

from onceward_schemas.message import plain, to_json
from onceward_schemas.topics import Topic
from onceward_services.cli.outages import _lines
from onceward_services.gateway.model.api import _outage
from onceward_services.journal.scan import readable
from onceward_services.operations.views.account import account_view
from onceward_services.operations.views.outages import OutagePeriod, outage_views
from onceward_services.operations.views.story import Teller
from onceward_services.paper.faults import Rule
from tests.simulation.incidents.scene import BYBIT, OANDA, OKX, SETTLED_S, SPOT, SWEEP_S, USDM
from tests.simulation.kafka import values
from tests.simulation.stage import events

BITCOIN = {"symbol": "BTCUSDT", "amount": "0.05", "stop_loss": "2%"}


def story(scene, signal_id):
    """Told from the signal's own first record on, so with none of its lot's earlier ones."""
    teller, records = Teller(signal_id), values(scene.sim.cluster, Topic.EVENTS)
    for raw in dropwhile(lambda raw: b'"id":' + to_json(signal_id) not in raw.value, records):
        teller.take(readable(raw))
    [told] = teller.stories(scene.results(signal_id), [])
    return told.steps


def last_outage(scene):
    report = events(scene.sim, "outage_report")[-1]
    return outage_views(scene.sim.settings, [OutagePeriod("a", report)], scene.now_ms)[0]


def refuse(scene, operation, times=None):
    refusal = scene.sim.profile.refusal
    scene.faults.add(Rule(name=operation, operation=operation, times=times, executes=False, reply=refusal))


def sizes(texts, asset):
    """Each number that goes by the asset, but for a fee's."""
    found = (re.findall(rf"([\d.]+) {asset}\b", text.partition("Fees:")[0]) for text in texts)
    return {Decimal(number) for numbers in found for number in numbers}


@pytest.mark.parametrize("venue", [USDM, BYBIT, OKX, SPOT, OANDA])
def test_every_quantity_in_every_report_of_a_life_is_the_ledgers(new_scene, venue):
    symbol, asset, step = ("EURUSD", "EUR", Decimal(1000)) if venue == OANDA else ("BTCUSDT", "BTC", Decimal("0.01"))
    scene = new_scene(venue).start()
    scene.hold(symbol=symbol, amount=str(9 * step), stop_loss="2%", take_profit="5%")
    scene.close("cut", symbol=symbol, amount=str(2 * step))
    scene.wait(5)
    scene.kill()
    if venue == SPOT:
        scene.engine.end(*scene.ledger().open_stops())  # The owner cannot sell what a stop locks.
    else:
        scene.owner_trades("sell", 3 * step, symbol=symbol)
    scene.wait(20)
    scene.start().wait(SETTLED_S)
    held, outage = scene.position(symbol=symbol), last_outage(scene)
    [(covered, _)] = scene.stops()
    [lot] = account_view(scene.book(), scene.now_ms).lots
    assert (lot.quantity, scene.result().remaining) == (held, held)
    assert [target.quantity for target in lot.targets] == [quantity for quantity, _ in scene.targets()]

    refuse(scene, "close")
    scene.close(symbol=symbol)
    scene.wait(15)
    alert = scene.alerts()["close_failing"]
    scene.faults.clear("close")
    scene.wait(SETTLED_S + 60)

    ledger = scene.ledger()
    bought, cut, *by_hand, closed = (fill.quantity for fill in ledger.fills)
    assert [scene.result(each).filled for each in ("s1", "cut", "close")] == [bought, cut, closed]
    assert sizes([alert], asset) == {held}
    [report] = outage.accounts
    assert sizes(report.differences, asset) == {*by_hand}
    standing = [(each.leg, each.quantity, each.unit) for each in report.orders if each.outcome == "open"]
    assert sorted(standing) == [("stop", covered, asset), ("target", covered, asset)]

    stories = {each: story(scene, each) for each in ("s1", "cut", "close")}

    def told(signal_id, *kinds):
        return sizes((step.text for step in stories[signal_id] if step.kind in kinds), asset)

    assert told("s1", "shrunk") == {*by_hand}
    assert told("s1", "booked") == {bought, cut, *by_hand, closed}
    assert told("cut", "cut") == told("cut", "result") == {cut}
    assert told("close", "result") == {closed}
    assert closed in told("close", "intent")
    texts = [step.text for steps in stories.values() for step in steps] + _lines(report)
    texts += [row["text"] for row in _outage(outage)["findings"]["rows"]]
    on_record = {each.quantity for each in (*ledger.orders, *ledger.conditionals, *ledger.fills)}
    assert sizes(texts, asset) <= on_record | {held, ledger.position(symbol)}  # The last is spot's dust.
    assert [text for text in texts if re.search(rf"(long|short|filled,|lost|closes) [\d.]+ (?!{asset})", text)] == []


@pytest.mark.parametrize("venue", [USDM, BYBIT, OKX])
def test_a_foreign_position_that_no_lot_has_ever_shared_is_told_in_coins(new_scene, venue):
    scene = new_scene(venue).start()
    scene.kill()
    scene.owner_trades("sell", Decimal("0.07"), symbol="BTCUSDT")
    scene.wait(20)
    scene.start().wait(SWEEP_S)
    short = f"{plain(-scene.position(symbol='BTCUSDT'))} BTC"
    [report] = last_outage(scene).accounts
    assert report.differences == (f"The foreign position on BTCUSDT is short {short}, and was flat.",)
    scene.open(**BITCOIN)
    scene.wait(3)
    assert scene.detail() == f"The entry would close a short of {short} that is not ours."


def test_a_denial_gives_okxs_limits_in_coins(new_scene):
    scene = new_scene(OKX).start()
    scene.open(**BITCOIN | {"amount": "0.0001"})
    scene.wait(3)
    scene.open("large", **BITCOIN | {"amount": "1001"})
    scene.wait(3)
    assert "the venue's minimum is 0.001 BTC" in scene.detail()
    assert "at most 1000 BTC" in scene.detail("large")


@pytest.mark.parametrize("venue", [USDM, BYBIT, OKX])
def test_an_outage_report_has_the_cancel_that_follows_a_resized_stop(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold(**BITCOIN)
    scene.kill()
    scene.owner_trades("sell", Decimal("0.02"), symbol="BTCUSDT")
    scene.wait(20)
    scene.start().wait(SETTLED_S)
    [report] = last_outage(scene).accounts
    *_, old, new = scene.ledger().conditionals
    assert (old.is_open, new.is_open) == (False, True)
    assert [(each.is_cancel, each.quantity, each.symbol, each.outcome) for each in report.repairs] == [
        (False, new.quantity, "BTC/USDT:USDT", "open"),
        (True, old.quantity, "BTC/USDT:USDT", "cancelled"),
    ]
    assert report.repairs[1].at.timestamp() == pytest.approx(old.updated_ms / 1000, abs=1)


def test_an_outage_report_tells_the_closes_that_failed_from_the_one_that_worked(new_scene):
    scene = new_scene(OKX).start()
    scene.hold(**BITCOIN)
    scene.kill()
    scene.close(symbol="BTCUSDT")
    refuse(scene, "close", times=2)
    scene.wait(10)
    scene.start().wait(SETTLED_S)
    assert scene.position(symbol="BTCUSDT") == 0
    outage = last_outage(scene)
    closes = [each for each in outage.accounts[0].orders if each.leg == "close"]
    assert [(each.outcome, each.filled) for each in closes] == [("rejected", 0)] * 2 + [("filled", Decimal("0.05"))]
    assert closes[0].at < closes[1].at < closes[2].at
    first, _, last = (line for line in _lines(outage.accounts[0]) if "a close" in line)
    assert re.match(r"[\d:.]{12}  Sent a close for long 0.05 BTC on BTC/USDT:USDT. It failed. .*Injected fault", first)
    assert "It filled." in last
    findings = [row for row in _outage(outage)["findings"]["rows"] if "a close" in row["text"]]
    assert [(row["at"], row["symbol"], row["outcome"]) for row in findings] == [
        (each.at, "BTC/USDT:USDT", each.outcome) for each in closes
    ]
