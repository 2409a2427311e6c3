"""What can happen to a stop at the venue: it comes early, is edited, is too large, or is beaten by a liquidation."""

from decimal import Decimal

import pytest

from onceward_services.paper.client import PaperError
from onceward_services.paper.records import Ticket
from onceward_services.paper.refusals import Reason, Refused

SOL = "SOLUSDT"


def move(desk, price):
    desk.now_ms += 1000
    desk.venue.engine.set_price(SOL, Decimal(price))


def trades(desk):
    return [(fill.origin, fill.price) for fill in desk.ledger.fills]


async def test_an_early_stop_outlives_a_cancelled_entry_and_covers_a_later_fill(desk):
    await desk.stop()
    await desk.limit(99, newClientOrderId="first")
    await desk.call("DELETE", "v1/order", symbol=SOL, origClientOrderId="first")
    await desk.limit(98)
    move(desk, 97)
    desk.now_ms += 5000
    assert (len(desk.ledger.open_stops()), desk.ledger.position(SOL), desk.ledger.bare_spans()) == (1, 1, [])


@pytest.mark.parametrize("entry_price", [99, 95])
async def test_a_jump_through_an_entry_and_its_early_stop_fills_the_entry_first(desk, entry_price):
    await desk.stop()
    await desk.limit(entry_price)
    move(desk, 90)
    assert trades(desk) == [("api", entry_price), ("trigger", 90)]
    assert (desk.ledger.positions, desk.ledger.bare_spans()) == ([], [])


async def test_an_early_stop_that_fired_while_flat_covers_nothing(desk):
    await desk.stop()
    move(desk, 94)
    desk.now_ms += 1000
    await desk.order()
    desk.now_ms += 3000
    assert [stop.status for stop in desk.ledger.conditionals] == ["rejected"]
    assert [(span.seconds, span.ongoing) for span in desk.ledger.bare_spans()] == [(3, True)]


async def test_with_early_stops_off_it_is_the_stops_own_side_that_must_be_held(desk):
    desk.venue.engine.set_account("ann", early_stops=False)
    await desk.order(side="SELL")
    assert (await desk.stop())["code"] == -4509
    assert (await desk.stop(side="BUY", triggerPrice=105))["algoStatus"] == "NEW"


async def test_a_position_is_bare_for_as_long_as_its_stop_is_edited_too_small(desk):
    await desk.stop(clientAlgoId="stop")
    await desk.order()
    for quantity in ("0.2", "0.5", "1"):
        desk.now_ms += 2000
        desk.venue.engine.amend("ann", "stop", quantity=Decimal(quantity))
    move(desk, 90)
    assert [(span.seconds, span.ongoing) for span in desk.ledger.bare_spans()] == [(4, False)]
    assert desk.ledger.positions == []


async def test_an_edited_stop_fires_at_its_new_trigger_only(desk):
    await desk.order()
    await desk.stop(clientAlgoId="stop")
    desk.venue.engine.amend("ann", "stop", trigger_price=Decimal(60))
    move(desk, 61)
    assert desk.ledger.position(SOL) == 1
    move(desk, 60)
    assert desk.ledger.position(SOL) == 0


async def test_an_edit_that_no_venue_would_take_is_refused(paper):
    await paper.set_account("ann", kind="spot", holdings={"SOL": 1})
    await paper.manual_order("ann", SOL, "sell", 1, kind="stop", price=95, client_id="stop")
    await paper.manual_order("ann", SOL, "buy", 1, kind="limit", price=90, client_id="entry")
    refusals = [
        ("stop", {"trigger_price": 101}, Reason.WOULD_TRIGGER),
        ("stop", {"quantity": 2}, Reason.INSUFFICIENT_MARGIN),
        ("entry", {"quantity": 2}, Reason.UNKNOWN_ORDER),
    ]
    for client_id, edit, reason in refusals:
        with pytest.raises(PaperError, match=reason):
            await paper.amend("ann", client_id, **edit)
    [stop] = (await paper.account("ann")).open_stops()
    assert (stop.quantity, stop.trigger_price) == (1, 95)


def test_a_pair_shares_its_size_and_takes_two_slots_on_spot(desk):
    engine = desk.venue.engine
    engine.set_account("ann", kind="spot", holdings={"SOL": Decimal(10)})

    def place_pair(name):
        terms = {"symbol": SOL, "side": "sell", "quantity": Decimal(1)}
        stop = Ticket(**terms, kind="stop", trigger_price=Decimal(95), client_id=name)
        engine.place_pair("ann", stop, Ticket(**terms, kind="target", trigger_price=Decimal(110)))

    place_pair("first")
    place_pair("second")
    with pytest.raises(Refused, match=Reason.TOO_MANY_CONDITIONALS):
        place_pair("third")
    engine.amend("ann", "first", quantity=Decimal(2))
    assert [order.quantity for order in desk.ledger.open_orders()] == [2, 2, 1, 1]


@pytest.mark.parametrize(
    ("entry", "stop", "trigger", "price", "end"),
    [
        ("BUY", "SELL", 95, 90, ("liquidation", Decimal("98.4"))),
        ("BUY", "SELL", 99, 90, ("trigger", 90)),
        ("SELL", "BUY", 105, 110, ("liquidation", Decimal("101.6"))),
        ("SELL", "BUY", 101, 110, ("trigger", 110)),
    ],
)
async def test_of_a_stop_and_a_liquidation_a_jump_meets_the_nearer_first(desk, entry, stop, trigger, price, end):
    desk.venue.engine.set_account("ann", leverage=Decimal(50), isolated=True)
    await desk.order(side=entry)
    await desk.stop(side=stop, triggerPrice=trigger)
    move(desk, price)
    assert (trades(desk), desk.ledger.open_orders()) == ([("api", 100), end], [])


async def test_in_hedge_mode_only_the_losing_side_is_liquidated(desk):
    desk.venue.engine.set_account("ann", hedge=True, leverage=Decimal(50), isolated=True)
    await desk.order(positionSide="LONG")
    await desk.order(positionSide="SHORT", side="SELL")
    await desk.stop(positionSide="SHORT", side="BUY", triggerPrice=101, reduceOnly="")
    move(desk, 98)
    assert (desk.ledger.position(SOL), len(desk.ledger.open_stops())) == (-1, 1)


async def test_cross_margin_is_not_liquidated_until_it_becomes_isolated(desk):
    desk.venue.engine.set_account("ann", leverage=Decimal(50))
    await desk.order()
    move(desk, 90)
    assert [row["liquidationPrice"] for row in await desk.read("v3/positionRisk")] == ["0"]
    desk.venue.engine.set_account("ann", isolated=True)
    assert [fill.origin for fill in desk.ledger.fills] == ["api", "liquidation"]
