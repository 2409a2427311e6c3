"""What can happen to a stop at the venue: it comes early, is edited, is too large, or is beaten by a liquidation."""

from decimal import Decimal

import pytest

from onceward_services.paper.client import PaperError
from onceward_services.paper.records import OrderRequest
from onceward_services.paper.refusals import Reason, Refused

SOL = "SOLUSDT"


def move(context, price):
    context.now_ms += 1000
    context.venue.engine.set_price(SOL, Decimal(price))


def trades(context):
    return [(fill.origin, fill.price) for fill in context.ledger.fills]


async def test_an_early_stop_outlives_a_cancelled_entry_and_covers_a_later_fill(context):
    await context.stop()
    await context.limit(99, newClientOrderId="first")
    await context.call("DELETE", "v1/order", symbol=SOL, origClientOrderId="first")
    await context.limit(98)
    move(context, 97)
    context.now_ms += 5000
    assert (len(context.ledger.open_stops()), context.ledger.position(SOL), context.ledger.bare_spans()) == (1, 1, [])


@pytest.mark.parametrize("entry_price", [99, 95])
async def test_a_jump_through_an_entry_and_its_early_stop_fills_the_entry_first(context, entry_price):
    await context.stop()
    await context.limit(entry_price)
    move(context, 90)
    assert trades(context) == [("api", entry_price), ("trigger", 90)]
    assert (context.ledger.positions, context.ledger.bare_spans()) == ([], [])


async def test_an_early_stop_that_fired_while_flat_covers_nothing(context):
    await context.stop()
    move(context, 94)
    context.now_ms += 1000
    await context.order()
    context.now_ms += 3000
    assert [stop.status for stop in context.ledger.conditionals] == ["rejected"]
    assert [(span.seconds, span.ongoing) for span in context.ledger.bare_spans()] == [(3, True)]


async def test_with_early_stops_off_it_is_the_stops_own_side_that_must_be_held(context):
    context.venue.engine.set_account("ann", early_stops=False)
    await context.order(side="SELL")
    assert (await context.stop())["code"] == -4509
    assert (await context.stop(side="BUY", triggerPrice=105))["algoStatus"] == "NEW"


async def test_a_position_is_bare_for_as_long_as_its_stop_is_edited_too_small(context):
    await context.stop(clientAlgoId="stop")
    await context.order()
    for quantity in ("0.2", "0.5", "1"):
        context.now_ms += 2000
        context.venue.engine.amend("ann", "stop", quantity=Decimal(quantity))
    move(context, 90)
    assert [(span.seconds, span.ongoing) for span in context.ledger.bare_spans()] == [(4, False)]
    assert context.ledger.positions == []


async def test_an_edited_stop_fires_at_its_new_trigger_only(context):
    await context.order()
    await context.stop(clientAlgoId="stop")
    context.venue.engine.amend("ann", "stop", trigger_price=Decimal(60))
    move(context, 61)
    assert context.ledger.position(SOL) == 1
    move(context, 60)
    assert context.ledger.position(SOL) == 0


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


def test_a_pair_shares_its_size_and_takes_two_slots_on_spot(context):
    engine = context.venue.engine
    engine.set_account("ann", kind="spot", holdings={"SOL": Decimal(10)})

    def place_pair(name):
        terms = {"symbol": SOL, "side": "sell", "quantity": Decimal(1)}
        stop = OrderRequest(**terms, kind="stop", trigger_price=Decimal(95), client_id=name)
        engine.place_pair("ann", stop, OrderRequest(**terms, kind="target", trigger_price=Decimal(110)))

    place_pair("first")
    place_pair("second")
    with pytest.raises(Refused, match=Reason.TOO_MANY_CONDITIONALS):
        place_pair("third")
    engine.amend("ann", "first", quantity=Decimal(2))
    assert [order.quantity for order in context.ledger.open_orders()] == [2, 2, 1, 1]


@pytest.mark.parametrize(
    ("entry", "stop", "trigger", "price", "end"),
    [
        ("BUY", "SELL", 95, 90, ("liquidation", Decimal("98.4"))),
        ("BUY", "SELL", 99, 90, ("trigger", 90)),
        ("SELL", "BUY", 105, 110, ("liquidation", Decimal("101.6"))),
        ("SELL", "BUY", 101, 110, ("trigger", 110)),
    ],
)
async def test_of_a_stop_and_a_liquidation_a_jump_meets_the_nearer_first(context, entry, stop, trigger, price, end):
    context.venue.engine.set_account("ann", leverage=Decimal(50), isolated=True)
    await context.order(side=entry)
    await context.stop(side=stop, triggerPrice=trigger)
    move(context, price)
    assert (trades(context), context.ledger.open_orders()) == ([("api", 100), end], [])


async def test_in_hedge_mode_only_the_losing_side_is_liquidated(context):
    context.venue.engine.set_account("ann", hedge=True, leverage=Decimal(50), isolated=True)
    await context.order(positionSide="LONG")
    await context.order(positionSide="SHORT", side="SELL")
    await context.stop(positionSide="SHORT", side="BUY", triggerPrice=101, reduceOnly="")
    move(context, 98)
    assert (context.ledger.position(SOL), len(context.ledger.open_stops())) == (-1, 1)


async def test_cross_margin_is_not_liquidated_until_it_becomes_isolated(context):
    context.venue.engine.set_account("ann", leverage=Decimal(50))
    await context.order()
    move(context, 90)
    assert [row["liquidationPrice"] for row in await context.read("v3/positionRisk")] == ["0"]
    context.venue.engine.set_account("ann", isolated=True)
    assert [fill.origin for fill in context.ledger.fills] == ["api", "liquidation"]
