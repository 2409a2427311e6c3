"""Replies that look final, or look like an empty account, and are neither."""

from onceward_services.paper.faults import Canned
from tests.e2e.scenario import SOL, SOON_ABSENT, WATCHFUL, scenario, sent_together, writes

JSON = {"Content-Type": "application/json"}
JUNK = {
    "status 524": Canned.page(524),
    "an empty 200": Canned(status=200),
    "an HTML 200": Canned.page(200),
    "an empty object": Canned(status=200, body="{}", headers=JSON),
    "an empty list under status 502": Canned(status=502, body="[]", headers=JSON),
    "a cut body": "cut",
}
AMBIGUOUS = JUNK | {
    "-1006": Canned.error(400, -1006, "An unexpected response was received from the message bus."),
    "-1007": Canned.error(408, -1007, "Timeout waiting for response from backend server."),
    "-1000 under 503": Canned.error(503, -1000, "Unknown error, please check your request or try again later."),
    "an unheard-of code under 500": Canned.error(500, -9876),
    "a refusal's code under 503": Canned.error(503, -2019),
    "a proxy's JSON": Canned(status=502, body='{"message": "Bad gateway"}', headers=JSON),
    "malformed HTTP": "malformed",
    "duplicate id -4116": Canned.error(400, -4116, "ClientOrderId is duplicated."),
    "duplicate id -2010": Canned.error(400, -2010, "Duplicate order sent."),
    "status 507": Canned(status=507),
    "status 523": Canned.page(523),
    "a redirect to the same endpoint": Canned(status=307, headers={"Location": "/fapi/v1/order"}),
}


@scenario(AMBIGUOUS)
async def test_an_ambiguous_reply_to_an_entry_that_filled(trader, reply):
    blindfold = await trader.blindfold()
    await trader.fault("entry", reply=reply)
    sent = await trader.send()
    assert (await sent.result(until=bool)).status == "unknown"
    await trader.paper.clear(blindfold)

    await trader.result(sent, "protected", filled=1, average_price=100)
    await trader.holds(1, stops=[(1, 95)])
    await trader.close()
    assert len((await trader.flat()).requests_for("entry")) == 1


@scenario(AMBIGUOUS, **SOON_ABSENT)
async def test_an_ambiguous_reply_to_an_entry_that_did_not_execute(trader, reply):
    await trader.fault("entry", executes=False, reply=reply)
    sent = await trader.send()
    assert (await sent.result()).status == "not_placed"
    assert await trader.statuses(sent, "not_placed") == ["unknown", "not_placed"]
    ledger = await trader.flat()
    assert (sent_together(ledger), ledger.orders) == (["cancel", "entry", "stop"], [])


@scenario({"executed": True, "not executed": False})
async def test_a_cancel_whose_reply_is_lost_leaves_nothing_behind(trader, executes):
    sent = await trader.send(price="99")
    await trader.result(sent, "resting")
    # Twice, because the HTTP client repeats a DELETE by itself when the connection drops.
    await trader.fault("cancel", executes=executes, reply="drop", times=1 if executes else 2)
    await trader.close()

    await trader.result(sent, "cancelled", reason="signal")
    assert [order.status for order in (await trader.ledger()).orders] == ["cancelled"]


@scenario()
async def test_no_such_order_in_reply_to_a_cancel_may_mean_that_it_filled(trader):
    sent = await trader.send(price="99")
    entry = await trader.result(sent, "resting")
    blindfold = await trader.blindfold()
    await trader.paper.fill(trader.account, entry.client_order_id)
    close = await trader.send(action="close")
    await trader.ledger(lambda ledger: any(request.refusal == -2011 for request in ledger.requests_for("cancel")))
    await trader.paper.clear(blindfold)

    assert (await trader.result(close, "closed")).filled == 1
    assert [order.filled for order in (await trader.flat()).closes()] == [1]


@scenario(JUNK, **SOON_ABSENT)
async def test_junk_replies_to_reads_never_prove_that_an_entry_is_absent(trader, reply):
    held = await trader.fault("entry", reply="drop", hold=True)
    blindfold = await trader.blindfold()
    sent = await trader.send()
    [request] = (await trader.ledger(lambda ledger: ledger.fills)).requests_for("entry")
    junk = await trader.fault("read", reply=reply, times=None)
    await trader.paper.clear(blindfold)
    await trader.paper.clear(held)

    long_overdue_ms = request.arrived_ms + 1000 * (sum(SOON_ABSENT.values()) + 1)
    await trader.ledger(lambda ledger: sum(r.arrived_ms > long_overdue_ms for r in ledger.requests) >= 4)
    await trader.paper.clear(junk)
    assert await trader.statuses(sent, "protected") == ["unknown", "protected"]
    assert len((await trader.holds(1, stops=[(1, 95)])).requests_for("entry")) == 1


@scenario(
    {f"{name} for {read}": (read, JUNK[name]) for name in list(JUNK)[::2] for read in ("positions", "read")},
    **SOON_ABSENT,
    **WATCHFUL,
)
async def test_junk_replies_to_reads_never_look_like_a_flat_account(trader, case):
    read, reply = case
    sent = await trader.open(take_profit="110")
    before = await trader.ledger()
    earlier = len(await trader.journal())  # An order that was slow to arrive may truly have been missing.
    junk = await trader.fault(read, reply=reply, times=None)
    await trader.ledger(lambda ledger: sum(request.fault == junk for request in ledger.requests) >= 8)
    await trader.rig.until(trader.is_cut_off)
    await trader.paper.clear(junk)

    after = await trader.after_sweeps(1)
    assert (after.position(SOL), after.open_orders(), writes(after)) == (1, before.open_orders(), writes(before))
    events = {event.kind for event in (await trader.journal())[earlier:]}
    assert not events & {"doubted", "missing", "shrunk"}
    assert (await trader.close()).filled == 1
    await trader.result(sent, "closed", reason="signal")
