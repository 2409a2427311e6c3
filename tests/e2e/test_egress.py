"""Real services and commands, with accounts that a reload puts on a proxy and on a local address."""

from yarl import URL

from onceward_services.paper.faults import Ban
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.console import onceward, status
from tests.e2e.scenario import Trader
from tests.services.venues.proxy import Proxy, shows_the_password

EGRESSES = '[egress.eu]\nproxy_url_file = "proxy"\n[egress.us]\nlocal_address = "127.0.0.8"\n'


async def test_services_and_commands_keep_to_each_accounts_egress(private_rig):
    rig = await private_rig({"ann": {"sweep_every_s": 1}, "bob": {}})
    stack, port = rig.stack, URL(rig.stack.paper_url).port

    async def logged(words, times=1, services=PIPELINE):
        await rig.until(lambda: all(child.log.read_text().count(words) >= times for child in stack.running(*services)))

    async def requests(after):
        return [request for request in (await rig.paper.ledger()).requests if request.number > after]

    config = stack.config.read_text() + EGRESSES
    for account, egress in (("ann", "eu"), ("bob", "us")):
        config = config.replace(f'[accounts."{account}"]', f'[accounts.{account}]\negress = "{egress}"')
    async with Proxy(port, "127.0.0.7") as proxy:
        stack.config.write_text(config)
        await logged("'ann' cannot use the egress 'eu'", services=("placement", "reconciler"))
        (stack.folder / "proxy").write_text(proxy.url)
        await logged("Applied the new config", services=("placement", "reconciler"))
        for account in ("ann", "bob"):
            await rig.result(await rig.send(account), status="protected")
        moved = len(await requests(0))

        await rig.paper.manual_order("ann", "SOLUSDT", "buy", 3)
        adopt = ("adopt", "--account", "ann", "--symbol", "SOLUSDT", "--side", "long", "--stop-loss", "5%")
        commands = (
            adopt,
            ("halt", "--account", "ann"),
            ("certify", "--account", "ann", "--save", stack.folder / "run"),
        )
        ran = [await onceward(rig, *command) for command in commands]
        assert [each.status for each in ran] == [0] * len(commands), ran
        seen = {(request.account, request.address) for request in await requests(moved)}
        assert {address for account, address in seen if account == "ann"} == {"127.0.0.7"}
        assert {address for _, address in seen} <= {"127.0.0.7", "127.0.0.8"}

        await rig.paper.inject(Ban(address="127.0.0.7", status=418, seconds=600))
        await status(rig, lambda view: view.bans)
        await Trader(rig, "bob").open()
        ran.append(shown := await onceward(rig, "status", "--json"))
        assert [(ban["egress"], ban.get("account")) for ban in shown.json[0]["bans"]] == [("eu", None)]
        assert [account["state"] == "trading" for account in shown.json[0]["accounts"]] == [False, True]
    texts = [child.log.read_text() for child in stack.children] + [(stack.folder / "run").read_text()]
    assert not shows_the_password(f"{texts} {ran} {stack.collector.spans()}")
