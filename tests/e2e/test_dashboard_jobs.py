"""An operator's jobs, in headless Chromium: finding a thing, keeping one's place, and steering from a phone."""

from playwright.async_api import expect

from onceward_schemas.topics import Topic
from onceward_schemas.traces import trace_id_of
from onceward_services.gateway.presence import find_gateway
from onceward_services.paper.faults import Canned
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.console import onceward
from tests.e2e.scenario import Trader
from tests.e2e.test_dashboard import PAGES, confirm, go, page  # noqa: F401 (a fixture)

REFUSED = {"executes": False, "reply": Canned.error(400, -2010), "times": None}
ACCOUNTS = {"ann": {"groups": ["all"]}, "bob": {"groups": ["all"], "venue": "okx"}, "cy": {"groups": ["all"]}}
PHONE = {"width": 390, "height": 844}
HUGE = 2**63 - 1

OUT_OF_SIGHT = """() => [...document.querySelectorAll("header *, main *")]
    .filter((element) => element.getBoundingClientRect().right > innerWidth + 1)
    .map((element) => element.outerHTML.slice(0, 80))"""


async def test_an_operator_finds_things_and_steers(private_rig, page):  # noqa: F811
    rig = await private_rig(ACCOUNTS, services=(*PIPELINE, "gateway"))
    ann, address = Trader(rig, "ann"), find_gateway(rig.stack.settings)
    await page.goto(address)

    await a_group_opens_with_its_outcomes(ann, page)
    await a_lot_shows_what_is_left(ann, page)
    await a_waiting_signal_says_why(Trader(rig, "ann", "ETHUSDT"), page)
    await any_id_or_spelling_finds_it(ann, page)
    await focus_and_back_keep_their_row(Trader(rig, "cy"), page)
    await a_phone_sees_it_all(page, address)
    await a_receipt_follows_a_flatten(ann, page)


async def show(page, signal_id):  # noqa: F811
    await page.goto(f"{page.url.partition('#')[0]}#/signal?id={signal_id}")
    await expect(page.get_by_role("heading", level=1)).to_contain_text(signal_id)


def fact(page, name):  # noqa: F811
    return page.locator("dl > div", has=page.get_by_text(name, exact=True)).locator("dd")


async def a_group_opens_with_its_outcomes(ann, page):  # noqa: F811
    await onceward(ann.rig, "halt", "--account", "cy")
    await ann.fault("target", **REFUSED)
    await ann.send(id="lot", account=None, group="all", amount="2", take_profit="110", meta={"order": HUGE})
    await ann.rig.result("lot", account="bob", status="protected")
    await show(page, "lot")
    await expect(page.locator(".card").first.get_by_role("listitem")).to_have_text(["2protected", "1deniedhalted"])
    await expect(fact(page, "Meta")).to_have_text(f'{{"order":{HUGE}}}')


async def a_lot_shows_what_is_left(ann, page):  # noqa: F811
    await ann.close(id="lot-half", percent=50)
    await ann.result(await ann.send(id="lot-move", action="move_stop", stop_loss="96"), "protected")
    await expect(fact(page, "Filled")).to_contain_text("2 SOL")
    left = page.locator(".card", has_text="What is left")
    await expect(left.locator("[data-label=Size]")).to_have_text("long 1 SOL")
    await expect(left.locator("[data-label=Targets]")).to_have_text("failing")
    await show(page, "lot-move")
    await expect(page.get_by_role("heading", level=1)).to_have_text("lot-movemoved")
    await expect(page.get_by_role("button", name="Resolve")).to_have_count(0)


async def a_waiting_signal_says_why(trader, page):  # noqa: F811
    """It leaves an unknown order behind, for the phone to show."""
    await trader.fault("look_up", symbol=trader.symbol, executes=False, reply="drop", hold=True, times=None)
    await trader.fault("entry", reply="drop", executes=False)
    await trader.result(await trader.send(id="lost", amount="0.1", stop_loss="2%"), "unknown")
    await trader.send(id="waits", amount="0.1", stop_loss="2%", allow_repeat=True)
    await show(page, "waits")
    await expect(fact(page, "Account")).to_have_text("ann")
    await expect(fact(page, "Waiting")).to_contain_text("the outcome of the entry of signal lost, which is unknown")


async def any_id_or_spelling_finds_it(ann, page):  # noqa: F811
    async def finds(text, *signal_ids):
        await page.get_by_role("searchbox").first.fill("nothing like it")
        await expect(page.locator("tbody tr")).to_have_count(0)
        await page.get_by_role("searchbox").first.fill(text)
        await expect(page.locator("tbody a.id")).to_have_text(list(signal_ids))

    await go(page, "Signals")
    first_stop = (await ann.ledger()).conditionals[0].client_id
    [bobs_target] = (await ann.paper.account("bob")).open_targets()
    await finds(first_stop, "lot")
    await finds(bobs_target.client_id, "lot")
    [waiting] = (raw for raw in await ann.rig.records(Topic.ORDERS) if b'"waits"' in raw.value)
    await finds(trace_id_of(waiting.traceparent), "waits")
    await finds("lot", "lot", "lot", "lot", "lot-move", "lot-half")
    await finds("eth-usdt", "waits", "lost")
    await go(page, "Positions")
    await finds("BINANCE:SOLUSDT.P", "lot", "lot")


async def focus_and_back_keep_their_row(halted, page):  # noqa: F811
    for number in range(30):
        await halted.send(id=f"denied-{number}", allow_repeat=True)
    await go(page, "Signals")
    await expect(page.locator("tbody a.id").first).to_have_text("denied-29")
    link = page.get_by_role("link", name="denied-3", exact=True)
    await link.focus()
    await halted.send(id="newer", allow_repeat=True)
    await expect(page.locator("tbody a.id").first).to_have_text("newer")
    await expect(link).to_be_focused()

    was_at = (await link.bounding_box())["y"]
    assert await page.evaluate("scrollY") > 0
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_contain_text("denied-3")
    await halted.result(await halted.send(id="newest", allow_repeat=True), "denied")
    await page.go_back()
    await expect(link).to_be_focused()
    await expect(link).to_be_in_viewport()
    assert abs((await link.bounding_box())["y"] - was_at) < 60  # The newest row may come only after the first drawing.


async def a_phone_sees_it_all(page, address):  # noqa: F811
    await page.set_viewport_size(PHONE)
    for name in PAGES:
        await go(page, name)
        assert await page.evaluate(OUT_OF_SIGHT) == [], name
    for signal_id in ("lot", "lost"):
        await show(page, signal_id)
        assert await page.evaluate(OUT_OF_SIGHT) == [], signal_id
    await page.goto(address)
    for name in ("Halt all", "Flatten all"):
        await expect(page.get_by_role("button", name=name)).to_be_in_viewport(ratio=1)
    await expect(page.get_by_role("listitem").filter(has_text="unknown order")).to_be_in_viewport()


async def a_receipt_follows_a_flatten(ann, page):  # noqa: F811
    await ann.fault("close", **REFUSED)
    await go(page, "Accounts")
    await page.get_by_role("row", name="ann").get_by_role("button", name="Flatten").click()
    await confirm(page, "Flatten")
    await expect(page.get_by_role("status")).to_have_text("Still closing: ann.")
    await ann.paper.clear()
    await expect(page.get_by_role("status")).to_have_text("Halted and flattened ann.")
    await ann.flat()
