"""What was made, and what became of a signal: over HTTP, in the commands, on the page and on the webhook."""

import csv
import io
from decimal import Decimal
from urllib.parse import quote

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from onceward_schemas.message import to_json
from onceward_services.gateway.presence import find_gateway
from onceward_services.paper.records import OPENING_BALANCE
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.console import onceward
from tests.e2e.test_dashboard import go, page  # noqa: F401 (a fixture)

FORMULA = '=HYPERLINK("x")/1'
MEMBERS = ("ann", "bob", "cy")
TOKENS = {"mine": "correct-horse-battery-staple", "other": "another-horse-battery-staple"}
SOURCES = """
[sources.mine]
token_file = "mine"
accounts = ["ann", "bob"]

[sources.other]
token_file = "other"
accounts = ["ann", "cy"]

[alerts]
webhook_url_file = "webhook"
announce_trades = true
"""


async def test_profit_agrees_with_the_ledger_wherever_it_is_shown(private_rig, page):  # noqa: F811
    announced = []

    async def take(request):
        announced.append((await request.json())["text"].replace("\u200b", ""))
        return web.Response()

    chat = web.Application()
    chat.router.add_post("/", take)
    accounts = {name: {"groups": ["all"], "funding_every_s": 2, "absent_after_s": 2} for name in MEMBERS}
    accounts["bob"] |= {"venue": "okx", "size_multiplier": 2}
    async with TestServer(chat, host="127.0.0.1") as server:
        rig = await private_rig(accounts, services=(), kafka={"partitions": 2})
        for name, secret in (TOKENS | {"webhook": str(server.make_url("/"))}).items():
            (rig.stack.folder / name).write_text(secret)
        rig.stack.config.write_text(rig.stack.config.read_text() + SOURCES)
        await rig.stack.start(*PIPELINE, "gateway")
        address = find_gateway(rig.stack.settings)
        await onceward(rig, "halt", "--account", "cy")  # Its page shows that the webhook's sender has begun to look.
        await rig.until(lambda: announced)
        await onceward(rig, "resume", "--account", "cy")

        await a_sender_waits_and_sees_only_its_own(rig, address)
        await rig.paper.set_price("BTCUSDT", 61000)
        await page.goto(f"{address}/#/positions")
        await expect(page.get_by_role("row", name="bob")).to_contain_text(["+100.00 USDT"])
        await expect(page.get_by_role("row", name="ann")).to_contain_text("s ago")
        await rig.paper.charge_funding("0.001")
        await rig.client.publish(rig.signal(None, group="all", action="close"))
        for name in ("ann", "bob"):
            await rig.result(FORMULA, lambda result: result.pnl is not None, account=name, status="closed")
        made = sum([(await rig.paper.account(name)).balance - OPENING_BALANCE for name in MEMBERS])
        assert made == Decimal("131.775")

        await the_page_has_the_ledgers_total(page, made)
        await rig.until(lambda: any("CLOSED" in text for text in announced))
        opened, closed = [text for text in announced if "OPENED" in text or "CLOSED" in text]
        assert "OPENED: long 0.15 BTC (BTC/USDT:USDT) at 60000, on 2 accounts." in opened
        assert "Profit after fees: 140.925 USDT" in closed
    await the_commands_agree_for_an_account_that_has_left(rig, made)


async def a_sender_waits_and_sees_only_its_own(rig, address):
    async def ask(source, path, signal=None):
        method, headers = "POST" if signal else "GET", {"Authorization": f"Bearer {TOKENS.get(source)}"}
        async with aiohttp.request(method, address + path, data=signal and to_json(signal), headers=headers) as reply:
            return reply.status, await reply.json()

    async def look_up(source):
        async def current():
            status, answer = await ask(source, f"/signals/{quote(FORMULA, safe='')}")
            return status != 503 and (status, answer)

        return await rig.until(current)

    def outcomes(answer):
        return [(result["account"], result["status"]) for result in answer["results"]]

    signal = rig.signal(None, id=FORMULA, group="all", strategy="-trend", signal_price="59940")
    for wait in ("soon", "61", "-1"):
        assert (await ask("mine", f"/signals?wait={wait}", signal))[1]["reason"] == "bad_value"
    assert (await look_up("mine"))[0] == 404
    status, answer = await ask("mine", "/signals?wait=60", signal)
    assert (status, answer["settled"], answer["skipped"]) == (202, True, ["cy"])
    assert outcomes(answer) == outcomes((await look_up("mine"))[1]) == [("ann", "protected"), ("bob", "protected")]
    assert [(await look_up(source))[0] for source in ("other", "nobody")] == [404, 401]

    _, answer = await ask("other", "/signals?wait=60", rig.signal("ann", id=FORMULA, amount="0.01"))
    for told in (answer, (await look_up("other"))[1]):
        assert (told["results"], [letter["reason"] for letter in told["dead_letters"]]) == ([], ["id_reused"])


async def the_page_has_the_ledgers_total(page, made):  # noqa: F811
    await go(page, "Trades")
    await expect(page.get_by_role("img", name=f"Cumulative profit, ending at {made:.3f} USDT")).to_be_visible()
    await expect(page.locator(".total")).to_have_text("+131.78 USDT")
    await expect(page.locator(".tile")).to_contain_text(["+131.78", "9.08", "-9.15", "2", "0.100%"])
    await page.get_by_label("Account").fill("ANN")
    await expect(page.locator(".total data")).to_have_attribute("value", "43.925")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Export CSV").click()
    [row] = read_csv((await (await download.value).path()).read_text())
    assert (row["account"], row["signal_id"], row["pnl"]) == ("ann", f"'{FORMULA}", "46.975")
    await page.get_by_label("From").fill("2030-01-02")
    await page.get_by_label("To", exact=True).fill("2030-01-01")
    await expect(page.locator("#notice")).to_contain_text("The range is empty")
    await page.get_by_label("From").fill("2020-01-01")
    await page.get_by_role("link", name=FORMULA).click()
    await expect(page.locator(".card", has_text="Fills on 2 accounts")).to_contain_text("First to last")


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


async def the_commands_agree_for_an_account_that_has_left(rig, made):
    totals = (await onceward(rig, "pnl", "--json")).json
    assert [(line["line"], line["pnl"]) for line in totals] == [("trades", "140.925"), ("funding", "-9.15")]

    # With no service, no index and no such account in the config.
    for name in ("gateway", *PIPELINE):
        await rig.stack.stop(name)
    config = rig.stack.folder / "elsewhere" / "onceward.toml"
    config.parent.mkdir()
    kafka = rig.stack.settings.kafka
    servers, prefix = kafka.bootstrap_servers, kafka.topic_prefix
    config.write_text(f'[kafka]\nbootstrap_servers = "{servers}"\ntopic_prefix = "{prefix}"\npartitions = 2\n')
    [row] = read_csv((await onceward(rig, "trades", "--account", "bob", "--csv", config=config)).out)
    assert [row[name] for name in ("strategy", "size", "exit_price", "reason", "fees", "pnl", "settle")] == [
        *("'-trend", "0.1", "61000", "signal", "6.05", "93.95", "USDT")
    ]
    table = (await onceward(rig, "pnl", "--by", "day", "--since", "2020-01-01Z", config=config)).out
    assert table.split()[-2:] == ["net", f"{made:.3f}"]
    story = (await onceward(rig, "explain", FORMULA, "--account", "bob", config=config)).out
    assert "profit 93.95 USDT after 6.05 of fees" in story and "Funding: paid 6.1 USDT" in story
    refused = await onceward(rig, "trades", "--since", "2026-12-01", config=config)
    assert (refused.status, "has no time zone" in refused.err) == (2, True)
