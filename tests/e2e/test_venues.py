"""One contract for all five venues, through the running services. `tests/services/venues` has the adapters' part.

The signal is "long 10", and prices are given in percent of the market's: the stop at 95, the target at 110.
"""

from decimal import Decimal

import pytest

from onceward_schemas.control import Command
from onceward_services.operations.commands.issuing import issue
from onceward_services.paper.faults import Canned, Lag
from onceward_services.runtime.instance import wall_ms
from onceward_services.venues.registry import ADAPTERS
from tests.e2e.scenario import SOON_ABSENT, Trader, together
from tests.simulation.venues import VENUES, bybit_error, oanda_error, okx_error

DERIVATIVES = [name for name in VENUES if name != "binance"]
ATTACHING = ["bybit", "okx", "oanda"]
UNHURRIED = {"protect_within_s": 50}
TOO_FAST = {
    "binanceusdm": Canned.error(429, -1015),
    "binance": Canned.error(429, -1015),
    "bybit": bybit_error(10006),
    "okx": okx_error(50011, 429),
    "oanda": oanda_error("TOO_MANY_REQUESTS", 429),
}


class Customer(Trader):
    def __init__(self, rig, account, venue):
        super().__init__(rig, account, venue.symbols[0])
        self.venue, self.traits = venue, ADAPTERS[venue.name].traits
        self.price = Decimal("1.1") if venue.name == "oanda" else Decimal(100)
        self.lot = 10 * (1 - self.traits.base_fee_rate)

    def at(self, percent):
        return self.price * percent / 100

    def signal(self, **changes):
        entry = {"amount": "10", "stop_loss": self.at(95)} if changes.get("action", "open") == "open" else {}
        return super().signal(**entry | changes)

    async def protected(self, *targets):
        """Wait for one lot, bought by one request, with exactly its stop and these targets."""
        ledger = await self.holds(self.lot, [(self.lot, self.at(95))], [(self.lot, self.at(at)) for at in targets])
        assert len(ledger.entries()) == 1
        return ledger

    async def fire(self, orders):
        [order] = orders
        await self.paper.trigger(self.account, order.client_id)


def on(venues, *stories, **policy):
    """A test that plays each story on each venue, all at once, each on an account of its own."""
    cases = [(story, VENUES[name]) for story in stories for name in getattr(story, "venues", venues)]

    async def test(rig, accounts):
        plays = zip(cases, accounts, strict=True)
        await together({f"{s.__name__} on {v.name}": s(Customer(rig, account, v)) for (s, v), account in plays})

    for _, venue in reversed(cases):
        sweeps = {"sweep_every_s": 2} if venue.name == "oanda" else {}  # It has no stream to tell of a fill.
        test = pytest.mark.account(venue=venue.name, **UNHURRIED | sweeps | policy)(test)
    return test


def only(*venues):
    def mark(story):
        story.venues = venues
        return story

    return mark


# A position's life


async def the_target_fills_and_the_stop_goes(customer):
    sent = await customer.open(take_profit=customer.at(110))
    await customer.fire((await customer.protected(110)).open_targets())
    await customer.result(sent, "closed", reason="take_profit")
    assert (await customer.flat()).closes() == []


async def a_moved_stop_fills_and_the_target_goes(customer):
    sent, lot = await customer.open(take_profit=customer.at(110)), customer.lot
    await customer.result(await customer.send(action="move_stop", stop_loss=customer.at(98)), "protected")
    ledger = await customer.holds(lot, [(lot, customer.at(98))], [(lot, customer.at(110))])
    assert customer.traits.spot or not [s for s in ledger.bare_spans() if s.start_ms > ledger.fills[0].time_ms]
    await customer.fire(ledger.open_stops())
    await customer.result(sent, "closed", reason="stop_loss")
    assert (await customer.flat()).closes() == []


async def a_partial_close_and_then_the_rest(customer):
    await customer.open(take_profit=customer.at(110))
    left = customer.lot - (await customer.close(percent=40)).filled
    assert left == 6
    await customer.holds(left, [(left, customer.at(95))], [(left, customer.at(110))])
    assert (await customer.close()).filled == left
    assert len((await customer.flat()).closes()) == 2


@only(*DERIVATIVES)
async def both_sides_in_hedge_mode(customer):
    await customer.paper.set_account(customer.account, hedge=True)
    await customer.open(side="short", stop_loss=customer.at(105))
    await customer.paper.manual_order(customer.account, customer.symbol, "buy", 3, position_side="long")
    await customer.holds(-7, [(10, customer.at(105))])
    await customer.close(side="short")
    assert (await customer.holds(3, [])).position(customer.symbol, "long") == 3


test_a_positions_life = on(
    VENUES,
    the_target_fills_and_the_stop_goes,
    a_moved_stop_fills_and_the_target_goes,
    a_partial_close_and_then_the_rest,
    both_sides_in_hedge_mode,
)


# Lost replies


async def a_fill_whose_reply_is_lost(customer):
    await customer.fault("entry", reply="never")
    await customer.open()
    assert len((await customer.protected()).requests_for("entry")) == 1


async def a_fill_whose_reply_is_lost_while_reads_lag(customer):
    await customer.paper.inject(Lag(account=customer.account, seconds=2))
    await customer.fault("entry", reply="drop")
    sent = await customer.send()
    statuses = await customer.statuses(sent, "protected")
    assert (statuses[0], "not_placed" in statuses) == ("unknown", False)
    assert len((await customer.protected()).requests_for("entry")) == 1


async def a_partial_close_whose_reply_is_lost(customer):
    await customer.open()
    await customer.fault("close", reply="drop")
    await customer.close(percent=40)
    assert len((await customer.holds(6, [(6, customer.at(95))])).requests_for("close")) == 1


async def an_entry_that_never_arrived(customer):
    await customer.fault("entry", executes=False, reply=Canned.page(502))
    sent = await customer.send()
    if not customer.traits.enforces_deadline:
        await customer.alerted("unknown_order")
        assert {result.status for result in await customer.rig.results(sent.signal.id)} == {"unknown"}
        word = {"account": customer.account, "signal_id": sent.signal.id, "outcome": "not_placed"}
        command = Command(verb="resolve", by="a test", at=wall_ms(), **word)
        await issue(customer.rig.log, customer.rig.stack.settings, command)
    assert await customer.statuses(sent, "not_placed") == ["unknown", "not_placed"]
    ledger = await customer.ledger()
    assert (len(ledger.requests_for("entry")), ledger.orders) == (1, [])


@only("oanda")
async def an_entry_that_executes_long_after_its_deadline(customer):
    await customer.fault("entry", reply=Canned.page(504), late_s=sum(SOON_ABSENT.values()) + 3)
    assert "not_placed" not in await customer.statuses(await customer.send(), "protected")
    assert len((await customer.protected()).requests_for("entry")) == 1


test_lost_replies = on(
    VENUES, a_fill_whose_reply_is_lost, a_fill_whose_reply_is_lost_while_reads_lag, a_partial_close_whose_reply_is_lost
)
test_what_cannot_be_found = on(
    VENUES, an_entry_that_never_arrived, an_entry_that_executes_long_after_its_deadline, **SOON_ABSENT
)


# Stops that fail, and bans


async def a_lot_whose_stop_is_always_refused_is_closed(customer):
    await customer.fault("entry", lose_attached=True)
    await customer.fault("stop", executes=False, reply=customer.venue.refusal, times=None)
    await customer.result(await customer.send(), "closed", reason="unprotected")
    assert [order.filled for order in (await customer.flat()).closes()] == [customer.lot]


async def a_stop_whose_reply_is_lost_ends_as_one_stop(customer):
    await customer.fault("entry", lose_attached=True)
    await customer.fault("stop", reply="drop")
    await customer.open()
    await customer.protected()


@only(*ATTACHING)
async def an_attached_stop_leaves_no_bare_moment(customer):
    await customer.open()
    assert (await customer.protected()).bare_spans() == []


async def an_entry_waits_out_a_ban(customer):
    await customer.fault("entry", executes=False, reply=TOO_FAST[customer.venue.name])
    await customer.open()
    refused, again = (await customer.protected()).requests_for("entry")
    assert again.arrived_ms > refused.answered_ms + 900


test_stops_and_bans = on(
    VENUES,
    a_stop_whose_reply_is_lost_ends_as_one_stop,
    an_attached_stop_leaves_no_bare_moment,
    an_entry_waits_out_a_ban,
)
test_stops_that_fail = on(VENUES, a_lot_whose_stop_is_always_refused_is_closed, protect_within_s=4)


# Each venue's own traps


@only("binanceusdm", "bybit", "okx")
async def a_partial_fill_has_a_stop_while_the_entry_rests(customer):
    sent = await customer.send(price=customer.at(99))
    entry = await customer.result(sent, "resting")
    await customer.paper.fill(customer.account, entry.client_order_id, 4)
    ledger = await customer.ledger(lambda ledger: ledger.open_stops())
    # OKX takes no stop early. Elsewhere it stands for all that the entry may fill.
    await customer.holds(4, [(4 if customer.venue.name == "okx" else ledger.entries()[0].quantity, customer.at(95))])
    await customer.paper.fill(customer.account, entry.client_order_id)
    await customer.protected()


@only("binance")
async def a_partial_fill_on_spot_has_a_stop_net_of_its_fee(customer):
    entry = await customer.result(await customer.send(amount="1", price="99"), "resting")
    await customer.paper.fill(customer.account, entry.client_order_id, "0.4")
    assert (await customer.holds(Decimal("0.3996"), [(Decimal("0.39"), 95)])).entries()[0].is_open


@only("binance")
async def a_fill_too_small_to_protect_is_dust(customer):
    sent = await customer.send(amount="1", price="99")
    entry = await customer.result(sent, "resting")
    await customer.paper.fill(customer.account, entry.client_order_id, "0.01")
    await customer.paper.manual_cancel(customer.account, entry.client_order_id)
    await customer.result(sent, "filled", reason="dust", dust=Decimal("0.00999"))
    ledger = await customer.ledger()
    assert [request.operation for request in ledger.requests if request.method != "GET"] == ["entry"]


@only("binance")
async def a_fee_in_the_base_asset_is_never_made_up_from_other_coins(customer):
    await customer.paper.set_account(customer.account, holdings={"SOL": 5})
    sent = await customer.open(amount="1", take_profit="110")
    ledger = await customer.holds(Decimal("0.999"), [(Decimal("0.99"), 95)], [(Decimal("0.99"), 110)])
    [stop], [target] = ledger.open_stops(), ledger.open_targets()
    assert stop.pair_id == target.pair_id is not None
    await customer.close()
    await customer.result(sent, "closed", dust=Decimal("0.009"))
    assert (await customer.ledger()).holdings["SOL"] == Decimal("5.009")


@only("okx")
async def coins_are_sent_as_contracts(customer):
    result = await customer.result(await customer.send(amount="100"), "protected")
    [request] = (await customer.holds(100, [(100, 95)])).requests_for("entry")
    assert (request.params["sz"], result.filled, result.contracts) == ("10", 100, 10)
    too_much = await customer.send(amount="10001", allow_repeat=True)
    await customer.result(too_much, "denied", reason="max_order_notional")


@only("oanda")
async def a_partial_fill_on_forex_ends_the_entry(customer):
    entry = await customer.result(await customer.send(price=customer.at(99)), "resting")
    await customer.paper.fill(customer.account, entry.client_order_id, 4)
    await customer.ledger(lambda ledger: ledger.entries()[0].status == "cancelled")
    await customer.holds(4, [(4, customer.at(95))])


@only("oanda")
async def distances_in_pips(customer):
    await customer.open(stop_loss="25 pips", take_profit="50 pips")
    await customer.holds(10, [(10, Decimal("1.0975"))], [(10, Decimal("1.105"))])


@only("oanda")
async def a_close_takes_its_own_trade_and_not_the_oldest(customer):
    await customer.paper.manual_order(customer.account, customer.symbol, "buy", 7)
    await customer.open()
    await customer.close()
    _, ours, close = (await customer.holds(7, [])).fills
    assert [(taken.trade_id, taken.quantity) for taken in close.reductions] == [(ours.id, 10)]


@only("oanda")
async def a_sale_by_hand_ends_the_lot_whose_trade_it_took(customer):
    sent = await customer.open()
    await customer.paper.manual_order(customer.account, customer.symbol, "buy", 10)
    await customer.paper.manual_order(customer.account, customer.symbol, "sell", 10)  # It takes the oldest trade.
    await customer.result(sent, "closed", reason="external")
    assert (await customer.holds(10, [])).closes() == []


@only("oanda")
async def a_closed_market_refuses_entries_and_holds_closes_over(customer):
    customer.symbol = "USDJPY"  # No other test trades it.
    await customer.open(stop_loss="145")
    await customer.paper.change_market("USDJPY", halted=True)
    await customer.result(await customer.send(stop_loss="145", allow_repeat=True), "rejected", reason="market_closed")
    close = await customer.send(action="close")
    await customer.ledger(lambda ledger: len(ledger.requests_for("close")) >= 2)
    await customer.holds(10, [(10, 145)])
    await customer.paper.change_market("USDJPY", halted=False)
    await customer.result(close, "closed", filled=10)
    await customer.flat()


test_each_venues_own_traps = on(
    (),
    a_partial_fill_has_a_stop_while_the_entry_rests,
    a_partial_fill_on_spot_has_a_stop_net_of_its_fee,
    a_fill_too_small_to_protect_is_dust,
    a_fee_in_the_base_asset_is_never_made_up_from_other_coins,
    coins_are_sent_as_contracts,
    a_partial_fill_on_forex_ends_the_entry,
    distances_in_pips,
    a_close_takes_its_own_trade_and_not_the_oldest,
    a_sale_by_hand_ends_the_lot_whose_trade_it_took,
    a_closed_market_refuses_entries_and_holds_closes_over,
    absent_after_s=3,
)
