"""`onceward check`, against the paper venue, with no broker."""

import asyncio
import json
from pathlib import Path

import pytest

from onceward_infra.ports import free_port
from onceward_services.paper.faults import Canned, Rule, Skew
from tests.services.cli.test_offline import onceward  # noqa: F401
from tests.services.paper.conftest import paper  # noqa: F401


@pytest.fixture
def check(onceward, paper, monkeypatch):  # noqa: F811
    async def check(accounts, *options):
        """`accounts` gives each name the keys in which it differs from a good USD-M account."""
        lines = []
        for name, changes in accounts.items():
            monkeypatch.setenv(f"{name}_key", name)
            monkeypatch.setenv(f"{name}_secret", f"paper-{name}")
            table = {"venue": "binanceusdm", "base_url": paper.url, "max_order_notional": 1000}
            table |= {"api_key_env": f"{name}_key", "secret_env": f"{name}_secret", **changes}
            lines += [f"[accounts.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items() if value)]
        Path("onceward.toml").write_text("\n".join(lines))
        return await asyncio.to_thread(onceward, "check", *options)

    return check


def objects(ran):
    return [json.loads(line) for line in ran.out.splitlines()]


def findings(view, verdict):
    return {each["test"]: each["detail"] for each in view["findings"] if each["verdict"] == verdict}


async def test_a_good_account_is_shown_what_was_found_and_its_guarantees_and_nothing_is_sent(check, paper):  # noqa: F811
    await paper.set_account("ann", hedge=True)
    await paper.manual_order("ann", "SOLUSDT", "buy", 3, position_side="long")
    await paper.inject(Skew(ahead_s=30))
    ran = await check({"ann": {}}, "--account", "ann")
    assert ran.status == 0
    for words in (
        "ann (binanceusdm): ok",
        "behind the venue",
        "Hedge mode",
        "SOLUSDT long 3 SOL",
        "ends as not_placed",
    ):
        assert words in ran.out
    assert {request.method for request in (await paper.ledger()).requests} == {"GET"}


async def test_a_healthy_account_is_one_line_and_the_others_say_what_is_amiss(check, paper):  # noqa: F811
    await paper.set_account("rich", can_withdraw=True)
    await paper.manual_order("busy", "SOLUSDT", "buy", 3)
    ran = await check({"ann": {}, "bob": {}, "busy": {}, "rich": {}})
    ann, bob, busy, note, rich, refusal = ran.out.split("\n\n")[0].splitlines()
    assert [ann, bob, busy] == [f"{name} (binanceusdm): ok" for name in ("ann", "bob", "busy")]
    assert "SOLUSDT long 3" in note
    assert (rich, "withdraw" in refusal, ran.status) == ("rich (binanceusdm): refused", True, 1)
    assert "4 accounts configured" in ran.out
    assert ran.out.endswith("onceward check --account NAME\n")


async def test_every_kind_of_venue_passes_within_its_limits(check, paper):  # noqa: F811
    accounts = {venue: {"venue": venue} for venue in ("binance", "bybit", "okx")}
    accounts["okx"]["passphrase_env"] = "okx_secret"
    accounts["oanda"] = {"venue": "oanda", "secret_env": None, "account_id": "oanda"}
    ran = await check(accounts, "--json")
    assert (ran.status, ran.err, len(objects(ran))) == (0, "", 8)
    unproven = [view["account"] for view in objects(ran)[:4] if "unknown" in view["guarantees"]["absence"]]
    assert unproven == ["oanda"]
    assert 429 not in {request.status for request in (await paper.ledger()).requests}


async def test_each_account_is_refused_for_its_own_cause(check, paper):  # noqa: F811
    await paper.set_account("rich", can_withdraw=True)
    await paper.set_account("typo", secret="another")
    await paper.inject(Rule(account="shy", operation="settings", reply=Canned.page(404)))
    accounts = {"rich": {}, "typo": {}, "unset": {"secret_env": "NOT_SET"}, "stopless": {"venue": "poloniex"}}
    ran = await check(accounts | {"away": {"base_url": f"http://127.0.0.1:{free_port()}"}, "shy": {}}, "--json")
    *refused, shy, _ = objects(ran)
    causes = [("permissions", "withdraw"), ("key", "-1022"), ("config", "NOT_SET"), ("config", "gate"), ("clock", "")]
    for view, (test, words) in zip(refused, causes, strict=True):
        assert (view["refused"], view["guarantees"]) == (True, {})
        assert words in findings(view, "refused")[test]
    assert not shy["refused"]
    assert "cannot be read" in findings(shy, "note")["permissions"]
    assert (ran.status, ran.err) == (1, "onceward: Refused 5 accounts: rich, typo, unset, stopless, away.\n")
    assert "paper-" not in ran.out


async def test_an_address_is_sized_for_every_configured_account_though_one_is_checked(check, paper):  # noqa: F811
    ran = await check({f"a{number}": {} for number in range(1000)}, "--account", "A7", "--json")
    account, address = objects(ran)
    assert (ran.status, account["account"], list((await paper.ledger()).accounts)) == (0, "a7", ["a7"])
    # Half of 2,400 a minute, for four sweeps a minute of two lists of orders (1 each) and the positions (5).
    assert (address["accounts"], address["exposed"]["sweep_weight"], address["carries"]) == (1000, 7, 1200 // 28)
    assert address["carries_with_streams"] == 1080 * 2 // 7  # 45% of the limit, for a sweep every two minutes.
    # Balance, mode and positions weigh 5 each, and 15,000 ends in the thirteenth window of 1,200.
    assert (address["flat"]["resync_weight"], address["flat"]["resync_s"] >= 12 * 60) == (15, True)
