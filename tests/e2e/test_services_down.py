"""Each service is stopped in turn, on default timeouts, with one account trading and one halted.

The page, `status` and the webhook each name it. `paging/test_silence.py` has the bound of 20 s; `-s` shows the times.
"""

import asyncio
import re
import time

from playwright.async_api import expect

from onceward_services.gateway.presence import find_gateway
from onceward_services.operations.views.reading import read_status
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.console import onceward
from tests.e2e.scenario import Trader
from tests.e2e.test_dashboard import page  # noqa: F401
from tests.services.operations.paging.chat import chat_server

ACCOUNTS = ("trades", "halted")
TITLES = {"dedup": "Dedup", "placement": "Placement", "reconciler": "The reconciler", "gateway": "The gateway"}


async def test_each_service_that_stops_is_named(private_rig, page):  # noqa: F811
    rig = await private_rig({name: {} for name in ACCOUNTS}, services=())
    stack = rig.stack
    async with chat_server() as chat:
        (stack.folder / "webhook").write_text(chat.url)
        stack.config.write_text(stack.config.read_text() + '\n[alerts]\nwebhook_url_file = "webhook"\n')
        await stack.start(*PIPELINE, "gateway")
        await page.goto(find_gateway(stack.settings))
        await expect(page.get_by_role("main")).to_contain_text("Try one: onceward send --account trades")
        for account in ACCOUNTS:
            await rig.result(await rig.send(account), status="protected")
        await onceward(rig, "halt", "--account", "halted")
        await all_is_current(page)

        stack.kill("dedup")
        await rig.send("trades", action="close", percent=50)
        await is_named("dedup", rig, page, chat, "Signals that wait for it: 1 (closes: 1).")
        await stack.start("dedup")
        await all_is_current(page)

        [reconciler] = stack.running("reconciler")
        reconciler.freeze()
        await is_named("reconciler", rig, page, chat, "goes unnoticed")
        await nothing_old_looks_current(rig, page, "unreachable")
        reconciler.thaw()
        await all_is_current(page)

        await stack.stop("placement")
        await rig.send("trades", action="close")
        await is_named("placement", rig, page, chat, "was shut down", "Signals that wait for it: 1 (closes: 1).")
        await nothing_old_looks_current(rig, page, "no_owner")
        await stack.start("placement")
        await expect(page.locator("#pulse")).to_have_text("Live")
        await an_unknown_order_leads_to_its_row(Trader(rig, "trades"), page)

        stack.kill("gateway")
        await is_named("gateway", rig, None, chat, "over HTTP")
        await expect(page.locator("#notice")).to_contain_text("The gateway does not answer")
        await chat.hears(*(f"OVER: {TITLES[service]} is not running" for service in PIPELINE))
    paged = [found[1] for text in chat.said if (found := re.search("FIRING: (.*) is not running", text))]
    assert paged == [TITLES[service] for service in ("dedup", "reconciler", "placement", "gateway")]


async def is_named(service, rig, page, chat, *words):  # noqa: F811
    title, stopped_at = f"{TITLES[service]} is not running", time.monotonic()
    words = (*words, " UTC", f"onceward run {service}")

    async def by_the_page():
        row = page.get_by_role("listitem").filter(has_text=title)
        for each in words:
            await expect(row).to_contain_text(each)
        await expect(page.locator("#pulse")).to_have_text(f"{service.title()} down")
        await expect(page.locator("#notice")).to_contain_text(f"{title}, since")

    async def by_status():
        while not (await read_status(rig.log, rig.stack.settings)).services_down:
            await asyncio.sleep(0.5)

    async def by_the_webhook():
        await chat.hears(f"FIRING: {title}")
        [text] = (text for text in chat.said if f"FIRING: {title}" in text)
        assert [each for each in words if each not in text] == []

    async def timed(naming):
        await naming()
        print(f"{service} {naming.__name__}: {time.monotonic() - stopped_at:.1f} s")

    async with asyncio.timeout(120):
        await asyncio.gather(*map(timed, [by_status, by_the_webhook, *([by_the_page] if page else [])]))
    shown = (await onceward(rig, "status")).out
    assert [each for each in (title, "halted: halted", *words) if each not in shown] == []


async def overview(page):  # noqa: F811
    return await (await page.request.get(page.url.partition("#")[0] + "api/overview")).json()


async def all_is_current(page):  # noqa: F811
    await expect(page.locator("#pulse")).to_have_text("Live")
    await expect(page.get_by_role("link", name="Open lots")).to_have_text(re.compile("2 with a confirmed stop$"))


async def nothing_old_looks_current(rig, page, state):  # noqa: F811
    await expect(page.get_by_role("link", name="Open lots")).to_contain_text("0 with a confirmed stop, 2 as last known")
    shown = await overview(page)
    assert [(lot["stale"], lot["read_s"] > 10) for lot in shown["positions"]["rows"]] == [(True, True)] * 2
    await expect(page.locator("td", has_text="last known")).to_have_text([re.compile(r"read \d+ s ago")] * 2)
    await expect(page.locator("td .badge.good")).to_have_count(0)
    assert {row["state"] for row in shown["stopped"]["rows"] if "halted" in row["accounts"]} == {"halted", state}
    assert (await onceward(rig, "status")).out.count("(stale) read ") == 2


async def an_unknown_order_leads_to_its_row(trader, page):  # noqa: F811
    await expect(page.get_by_role("link", name="Open lots")).to_contain_text("lots11 with a confirmed stop")
    await expect(page.get_by_role("link", name="Unknown orders")).to_have_count(0)
    blindfold = await trader.blindfold()
    await trader.fault("entry", reply="drop")
    await trader.result(await trader.send(allow_repeat=True), "unknown")
    await page.get_by_role("link", name="Unknown orders").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Unknown orders")
    await page.get_by_role("button", name="Resolve").click()
    to_look_up = re.compile(r"Client order idow\w+SymbolSOL/USDT:USDTOrderentry for long 1 SOL")
    await expect(page.get_by_role("dialog")).to_contain_text(to_look_up)
    await page.get_by_role("button", name="Cancel").click()
    await trader.paper.clear(blindfold)
