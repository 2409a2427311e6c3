"""Every belief holds on the paper venue, and fails on one that is bent the other way. The ledger ends flat in both."""

import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from onceward_services.operations.certify.beliefs import BELIEFS, beliefs_about
from onceward_services.paper import checks
from onceward_services.paper.account import Account
from onceward_services.paper.binance import protocol as binance
from onceward_services.paper.bybit.protocol import BybitWire
from onceward_services.paper.faults import DropStream, Lag, NotFound, SilentStream
from onceward_services.paper.houses import HOUSES
from onceward_services.paper.messages import Response
from onceward_services.paper.oanda import writes as oanda
from onceward_services.paper.okx import writes as okx
from onceward_services.paper.okx.protocol import OkxWire
from onceward_services.paper.records import OrderRequest
from onceward_services.venues.registry import ADAPTERS
from tests.services.operations.certify.bench import CRYPTO, Bench
from tests.simulation.venues import VENUES, oanda_error

DOCS = Path(__file__).parents[4] / "docs"
ALL, FUTURES = [*VENUES], ["binanceusdm", "bybit", "okx"]
EVERYWHERE = {"read_lag", "look_up", "stop", "fees"}
ON_CRYPTO = EVERYWHERE | {"deadline", "stop_id", "stream"}
HELD = {
    "binanceusdm": ON_CRYPTO | {"stop_first", "reduce_only", "overlapping_stops"},
    "bybit": ON_CRYPTO | {"stop_first", "reduce_only", "attached_stops", "overlapping_stops"},
    "okx": ON_CRYPTO | {"reduce_only", "attached_stops", "overlapping_stops"},
    "binance": ON_CRYPTO | {"stop_slots", "price_band"},
    "oanda": EVERYWHERE | {"reduce_only", "attached_stops", "any_lot_closes", "closed_trade"},
}


@pytest.mark.parametrize(("venue", "hedge"), [*((v, False) for v in ALL), *((v, True) for v in [*FUTURES, "oanda"])])
def test_it_passes_on_every_wire_within_the_stated_cost_and_the_rate_limits(venue, hedge):
    bench = Bench(venue, hedge=hedge)
    certificate, ledger = bench.run(), bench.ledger
    assert (bench.beliefs("held"), bench.beliefs("failed")) == (HELD[venue], set())
    assert not any(finding.inconclusive for finding in certificate.findings)
    bench.assert_clean()
    [cost] = bench.costs
    assert len([r for r in ledger.requests if r.operation in ("entry", "close", "stop", "target")]) <= cost.orders
    assert cost.notional / 2 < sum(abs(fill.quantity) * fill.price for fill in ledger.fills) <= cost.notional
    assert not list(bench.certification.bans)


@pytest.mark.parametrize("venue", ALL)
@pytest.mark.parametrize("reads", [("positions",), ("look_up", "open_orders", "fills", "positions")])
def test_reads_that_lag_within_the_policy_are_measured_and_fail_nothing(venue, reads):
    bench = Bench(venue)
    bench.inject(Lag(seconds=2.5, reads=reads))
    bench.run()
    assert bench.beliefs("held") == HELD[venue]
    assert 1.5 <= float(re.search(r"position after ([\d.]+) s", bench.findings["read_lag"].detail)[1]) <= 2.5
    bench.assert_clean()


def no_deadline(bench, patch):
    patch.setattr(binance, "_is_overdue", lambda *_: False)
    patch.setattr(BybitWire, "check_deadline", lambda *_: None)
    patch.setattr(OkxWire, "_has_expired", lambda *_: False)


def blind_look_ups(bench, patch):
    bench.inject(NotFound())


def lagging(read):
    def lags(bench, patch):
        bench.inject(Lag(seconds=9, reads=(read,)))

    lags.__name__ = f"{read}_lags"
    return lags


def all_reads_lag(bench, patch):
    bench.inject(Lag(seconds=9))


def refuses_stops(bench, patch):
    bench.rule("stop", executes=False, reply=bench.profile.refusal, times=None)


def no_early_stops(bench, patch):
    bench.engine.set_account("ann", early_stops=False)


def a_fill_ends_early_stops(bench, patch):
    def end_stops(request, reply):
        account = bench.engine.accounts["ann"]
        for stop in account.open_orders():
            if (
                stop.conditional
                and not stop.parent_id
                and account.fills
                and account.fills[-1].time_ms > stop.created_ms
            ):
                bench.engine.end(stop)
        return reply

    bench.after_request = end_stops


def takes_an_id_twice(bench, patch):
    """Such a venue has to cancel, of two with one id, the one that is open."""
    patch.setattr(checks, "_is_duplicate", lambda *_: False)
    patch.setattr(okx, "_is_taken", lambda *_: False)
    for name in ("orders_named", "namesakes"):
        patch.setattr(Account, name, open_first(getattr(Account, name)))


def open_first(find):
    return lambda *arguments, **options: sorted(find(*arguments, **options), key=lambda order: not order.is_open)


def frees_an_id_once_cancelled(bench, patch):
    patch.setitem(HOUSES, "bybit", replace(HOUSES["bybit"], unique_among="open"))


def reduce_only_does_not_cap(bench, patch):
    patch.setattr(OrderRequest, "capped", property(lambda _: False))


def a_close_spills_into_other_trades(bench, patch):
    patch.setattr(oanda, "_units", lambda view, name, *_: Decimal(view.params.text(name)))
    closing = oanda.closing_request
    patch.setattr(oanda, "closing_request", lambda trade: replace(closing(trade), trade_id=None))


def loses_attached_stops(bench, patch):
    bench.rule("entry", lose_attached=True, times=None)


def a_new_attached_stop_replaces_the_last(bench, patch):
    def replace_stop(request, reply):
        for stop in [order for order in bench.engine.accounts["ann"].open_orders() if order.parent_id][:-1]:
            bench.engine.end(stop)
        return reply

    bench.after_request = replace_stop


def a_new_stop_replaces_the_last(bench, patch):
    def replace_stop(request, reply):
        stops = [order for order in bench.engine.accounts["ann"].open_orders() if order.conditional]
        for stop in [stop for stop in stops if not stop.parent_id][:-1]:
            bench.engine.end(stop)
        return reply

    bench.after_request = replace_stop


def silent_stream(bench, patch):
    bench.inject(SilentStream())


def dropped_stream(bench, patch):
    bench.inject(DropStream(seconds=3600))


def fills_without_fees(bench, patch):
    def strip(request, reply):
        if isinstance(reply, Response) and re.search("Trades|execution|fills", request.path):
            return replace(reply, body=re.sub(r'"(commission|execFee|fee)":', '"renamed":', reply.body))
        return reply

    bench.after_request = strip


def unreadable_commission(bench, patch):
    def spoil(request, reply):
        return replace(reply, body=re.sub(r'"commission": ?"[^"]*"', '"commission":"n/a"', reply.body))

    bench.after_request = spoil


def a_pair_takes_one_slot(bench, patch):
    patch.setitem(HOUSES, "spot", replace(HOUSES["spot"], pair_is_one=True))


def fewer_slots_than_listed(bench, patch):
    def shrink():
        patch.setitem(HOUSES, "spot", replace(HOUSES["spot"], max_conditionals=3))

    bench.at_trial["stop_slots"] = shrink


def no_band_for_stops(bench, patch):
    bench.at_trial["price_band"] = lambda: bench.engine.change_market("ETHUSDT", band_down=Decimal("0.01"))


def fifo(bench, patch):
    refusal = oanda_error("FIFO_VIOLATION_SAFEGUARD_VIOLATION")

    def guard(request):
        trades = [*bench.engine.accounts["ann"].open_trades.values()]
        if request.path.endswith("/close") and len(trades) > 1:
            oldest = bench.engine.accounts["ann"].order(trades[0].opening.order_id)
            if oldest.client_id[:-1] not in request.path:
                bench.rule("close", executes=False, reply=refusal)

    bench.before_request = guard


def forgets_closed_trades(bench, patch):
    def forget(request, reply):
        if "/trades/@" in request.path and request.method == "GET" and '"CLOSED"' in reply.body:
            return Response(404, oanda_error("NO_SUCH_TRADE").body, {})
        return reply

    bench.after_request = forget


BENDS = {
    no_deadline: ("deadline", CRYPTO),
    lagging("look_up"): ("read_lag", ["binanceusdm"]),
    lagging("open_orders"): ("read_lag", ["bybit"]),
    lagging("fills"): ("read_lag", ["okx"]),
    lagging("positions"): ("read_lag", ["binance", "oanda"]),
    all_reads_lag: ("read_lag", ALL),
    blind_look_ups: ("look_up", CRYPTO),
    refuses_stops: ("stop", ALL),
    no_early_stops: ("stop_first", ["binanceusdm", "bybit"]),
    a_fill_ends_early_stops: ("stop_first", ["binanceusdm", "bybit"]),
    takes_an_id_twice: ("stop_id", CRYPTO),
    frees_an_id_once_cancelled: ("stop_id", ["bybit"]),
    reduce_only_does_not_cap: ("reduce_only", FUTURES),
    a_close_spills_into_other_trades: ("reduce_only", ["oanda"]),
    loses_attached_stops: ("attached_stops", ["bybit", "okx", "oanda"]),
    a_new_attached_stop_replaces_the_last: ("attached_stops", ["bybit", "okx", "oanda"]),
    a_new_stop_replaces_the_last: ("overlapping_stops", FUTURES),
    silent_stream: ("stream", CRYPTO),
    dropped_stream: ("stream", ["binanceusdm"]),
    fills_without_fees: ("fees", CRYPTO),
    unreadable_commission: ("fees", ["oanda"]),
    a_pair_takes_one_slot: ("stop_slots", ["binance"]),
    fewer_slots_than_listed: ("stop_slots", ["binance"]),
    no_band_for_stops: ("price_band", ["binance"]),
    fifo: ("any_lot_closes", ["oanda"]),
    forgets_closed_trades: ("closed_trade", ["oanda"]),
}
ALSO_FAILS = {blind_look_ups, refuses_stops, fills_without_fees, unreadable_commission}
"""These spoil what other trials read or send too."""


@pytest.mark.parametrize(("bend", "venue"), [(bend, v) for bend, (_, venues) in BENDS.items() for v in venues])
def test_a_venue_bent_the_other_way_fails_that_belief_and_still_ends_flat(bend, venue, monkeypatch):
    bench, (belief, _) = Bench(venue), BENDS[bend]
    bend(bench, monkeypatch)
    bench.run()
    assert belief in bench.beliefs("failed"), bench.findings[belief]
    assert bend in ALSO_FAILS or bench.beliefs("failed") == {belief}
    bench.assert_clean()


def test_every_belief_with_a_trial_has_a_bend():
    assert {belief.name for belief in BELIEFS if belief.trial} == {belief for belief, _ in BENDS.values()}


def test_a_belief_with_no_trial_is_listed_with_the_reason():
    bench = Bench("bybit")
    bench.run()
    assert bench.beliefs("not_tried") >= {"deadline_at_engine", "one_stop_for_many_fills"}
    assert "has one fill" in bench.findings["one_stop_for_many_fills"].detail


def test_every_dagger_in_the_manual_is_a_belief():
    """A new † needs a belief in operations/certify/beliefs.py, with a trial or the reason why there is none."""
    texts = (" ".join(page.read_text().split()) for page in DOCS.rglob("*.md"))
    marked = [before[-80:] for text in texts for before in text.split("†")[:-1] if not before.endswith("marked ")]
    known = [dagger for belief in BELIEFS for dagger in belief.daggers]
    assert [words for words in marked if not words.endswith(tuple(known))] == []
    assert [dagger for dagger in known if sum(words.endswith(dagger) for words in marked) > 1] == []


def test_the_guide_names_every_belief_and_each_applies_somewhere():
    guide = (DOCS / "guides/certify.md").read_text()
    assert [belief.name for belief in BELIEFS if f"`{belief.name}`" not in guide] == []
    assert {belief for venue in VENUES for belief in beliefs_about(ADAPTERS[venue])} == set(BELIEFS)
