"""The dashboard in headless Chromium, on real services."""

import asyncio
import re
import shutil
from contextlib import suppress

import aiohttp
import pytest
from playwright.async_api import async_playwright, expect

from onceward_infra.log import Outgoing
from onceward_schemas.topics import Topic
from onceward_services.gateway.presence import find_gateway
from onceward_services.operations.history.file import home_of
from onceward_services.paper.faults import Ban
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.scenario import Trader

MARKUP = "<script>document.title='taken'</script><img src=x> & #/?"
VIEWER = "http://127.0.0.1:16686/trace/"
PAGES = ("Overview", "Positions", "Trades", "Signals", "Accounts", "Outages", "Dead letters", "Instances", "Commands")

expect.set_options(timeout=60_000)


@pytest.fixture
async def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("there is no Chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page, faults = await browser.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        await browser.close()
    assert not faults


async def test_a_person_watches_and_steers(private_rig, page):
    rig = await private_rig({"main": {}, "banned": {}}, services=())
    config = rig.stack.config
    config.write_text(config.read_text().replace("[http]", f'[http]\ntrace_url = "{VIEWER}{{trace_id}}"'))
    await rig.stack.start(*PIPELINE, "gateway")
    await page.goto(find_gateway(rig.stack.settings))
    await expect(page.get_by_text("Nothing needs a person.")).to_be_visible()

    await a_lost_reply_is_recovered(page, Trader(rig, "main"))
    await a_ban_appears_and_ends(page, Trader(rig, "banned"))
    await an_account_is_halted_and_resumed(page, rig)
    await every_page_shows_markup_as_text(page, rig)
    await the_history_is_rebuilt(page, rig)


async def go(page, name):
    await page.get_by_role("navigation").get_by_role("link", name=name).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(name)


async def confirm(page, verb):
    await page.get_by_label("Your name").fill("on call")
    await page.get_by_role("dialog").get_by_role("button", name=verb).click()


async def a_lost_reply_is_recovered(page, trader):
    blindfold = await trader.blindfold()
    await trader.fault("entry", reply="drop")
    sent = await trader.send(id=MARKUP)
    await trader.result(sent, "unknown")
    await trader.paper.clear(blindfold)
    result = await trader.result(sent, "protected")

    await go(page, "Signals")
    await page.get_by_label("Start of a signal id").fill("no such")
    await expect(page.get_by_text("No signals found.")).to_be_visible()
    await page.get_by_label("Start of a signal id").fill("<script>")
    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP}protected")
    story = ["senderPublished", "dedupReceived", "Sending a market entry", "is unknown", "shows the entry as filled"]
    await expect(page.locator(".waterfall li")).to_contain_text([*story, "Result: protected"])
    await expect(page.locator(".waterfall li", has_text=story[-1]).first.locator(".lane")).to_have_text("reconciler")
    await expect(page.get_by_role("link", name="Open the trace")).to_have_attribute("href", VIEWER + result.trace_id)

    await page.get_by_role("button", name="Resolve").click()
    await page.get_by_label("The unknown order does not exist").check()
    await confirm(page, "Resolve")
    await expect(page.get_by_role("dialog")).to_contain_text("has no unknown order")
    await page.get_by_role("button", name="Cancel").click()


async def a_ban_appears_and_ends(page, trader):
    await go(page, "Overview")
    ban = page.get_by_role("listitem").filter(has_text="The key of banned may not send")

    async def counts_down():
        """On a busy machine a short ban can pass unseen, and then there is another."""
        await trader.paper.inject(Ban(account=trader.account, seconds=4))
        await trader.send(allow_repeat=True)
        with suppress(AssertionError):
            await expect(ban.get_by_role("timer")).to_have_text(re.compile(r"00:0\d left"), timeout=5_000)
            return True

    await trader.rig.until(counts_down)
    await expect(ban).to_have_count(0)


async def an_account_is_halted_and_resumed(page, rig):
    await go(page, "Accounts")
    await page.get_by_role("row", name="main").get_by_role("button", name="Halt").click()
    await page.get_by_label("Note").fill(MARKUP)
    await confirm(page, "Halt")
    await expect(page.get_by_role("row", name="main")).to_contain_text("halted")
    await rig.result(await rig.send("main"), status="denied", reason="halted")

    await go(page, "Overview")
    await page.get_by_role("button", name="Resume", exact=True).click()
    await confirm(page, "Resume")
    await expect(page.get_by_role("button", name="Resume", exact=True)).to_have_count(0)
    await rig.result(await rig.send("main"), status="protected")
    assert len((await rig.paper.account("main")).entries()) == 2


async def every_page_shows_markup_as_text(page, rig):
    await rig.log.append(Topic.SIGNALS, 0, [Outgoing(MARKUP.encode())])
    wanted = dict.fromkeys(("Overview", "Positions", "Signals"), MARKUP) | {
        "Dead letters": "<img src=x>",
        "Instances": re.compile(r"Dedup.*stable.*Placement.*stable.*Reconciler.*record.*stable"),
        "Commands": f"haltmain on call on the dashboard from 127.0.0.1{MARKUP}",
    }
    for name in PAGES:
        await go(page, name)
        await expect(page.get_by_role("main")).to_contain_text(wanted.get(name, name))
        assert not await page.locator("main script, main img").count()


async def the_history_is_rebuilt(page, rig):
    await rig.stack.stop("gateway")
    await expect(page.locator("#notice")).to_contain_text("The gateway does not answer. This is how things stood at")
    shutil.rmtree(home_of(rig.stack.settings))
    await rig.stack.start("gateway")
    address = await asyncio.to_thread(find_gateway, rig.stack.settings)

    async def statuses():
        async with aiohttp.request("GET", f"{address}/api/signals?account=MAIN") as response:
            return [row["status"] for row in (await response.json()).get("rows", [])]

    async def rebuilt():
        return await statuses() == ["protected", "denied", "protected"]

    await rig.until(rebuilt)
