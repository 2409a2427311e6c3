"""What `check`, `price`, `status` and the pager make of accounts on several addresses."""

import asyncio
import json
from pathlib import Path

import pytest
from yarl import URL

from onceward_infra.settings import Account, Egress
from onceward_schemas.control import Ban
from onceward_schemas.event import Alert, AlertCode
from onceward_services.operations.paging.monitor import AlertMonitor
from onceward_services.operations.views.reading import now_ms
from tests.services.cli.test_offline import onceward  # noqa: F401
from tests.services.paper.conftest import paper  # noqa: F401
from tests.services.venues.proxy import Proxy, shows_the_password


@pytest.fixture
async def proxy(paper, onceward, monkeypatch):  # noqa: F811
    """With a config in which ann and amy use it, and bob a local address."""
    tables = ['[egress.eu]\nproxy_url_env = "PROXY"', '[egress.us]\nlocal_address = "127.0.0.8"']
    for name, egress in {"ann": "eu", "amy": "eu", "bob": "us"}.items():
        tables.append(f'[accounts.{name}]\nvenue = "paper"\nbase_url = "{paper.url}"\negress = "{egress}"')
    await asyncio.to_thread(Path("onceward.toml").write_text, "\n".join(tables))
    async with Proxy(URL(paper.url).port, "127.0.0.7") as proxy:
        monkeypatch.setenv("PROXY", proxy.url)
        yield proxy


async def test_check_sizes_each_address_by_its_own_accounts(proxy, paper, onceward):  # noqa: F811
    ran = await asyncio.to_thread(onceward, "check")
    assert ran.status == 0
    assert "through the egress eu: 2 accounts configured" in ran.out
    assert "through the egress us: 1 account configured" in ran.out
    seen = {(request.account, request.address) for request in (await paper.ledger()).requests}
    assert {each for each in seen if each[0]} == {("ann", "127.0.0.7"), ("amy", "127.0.0.7"), ("bob", "127.0.0.8")}
    assert "127.0.0.1" not in {address for _, address in seen}


@pytest.mark.parametrize(
    ("fault", "words"), [(407, "refused the user name or password"), (502, "502"), ("unset", "PROXY (egress.eu")]
)
async def test_check_and_price_say_why_an_egress_fails(proxy, onceward, monkeypatch, fault, words):  # noqa: F811
    proxy.refusal = fault
    if fault == "unset":
        monkeypatch.delenv("PROXY")
    checked = await asyncio.to_thread(onceward, "check", "--json")
    ann, amy, bob, capacity = map(json.loads, checked.out.splitlines())
    assert (checked.status, ann["refused"], amy["refused"], bob["refused"]) == (1, True, True, False)
    assert words in ann["findings"][-1]["detail"]
    assert (capacity["egress"], capacity["accounts"]) == ("us", 1)
    priced = await asyncio.to_thread(onceward, "price", "SOLUSDT")
    assert priced.status == 2
    assert ("407" if fault == 407 else words) in priced.err
    assert not shows_the_password(f"{checked} {priced}")


async def test_price_goes_through_the_paper_accounts_egress(proxy, onceward):  # noqa: F811
    assert "is at 100" in (await asyncio.to_thread(onceward, "price", "SOLUSDT")).out
    assert "/paper/prices" in proxy.calls[0][1]


def test_a_ban_on_one_egress_is_not_taken_for_the_cause_of_anothers_trouble(new_script):
    script, egress = new_script("ann", "bob"), {"ann": "eu", "bob": None}
    accounts = {name: Account(name=name, venue="paper", egress=egress[name]) for name in egress}
    script.settings = script.settings.model_copy(update={"accounts": accounts, "egress": {"eu": Egress()}})
    ban = Ban(endpoint="paper", egress="eu", since=0, until=max(script.now, now_ms()) + 60_000, cause="Too many.")
    assert [account.state for account in script.status([ban]).accounts] == ["unreachable", "trading"]

    monitor, alert = AlertMonitor(script.settings, None, 60), Alert(code=AlertCode.UNREACHABLE, detail="No answer.")
    monitor._control.bans.add(ban)
    troubles = monitor._of_alerts({(name, alert.code, ""): alert for name in accounts})
    assert [trouble.account for trouble in troubles] == ["bob"]
