"""Accounts are added, removed and given new keys while the services run."""

from onceward_services.client import Client
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.scenario import Trader

SERVICES = (*PIPELINE, "gateway")


async def test_the_config_changes_without_a_restart(private_rig):
    rig = await private_rig({"main": {}, "keyed": {"venue": "binanceusdm"}}, services=SERVICES)
    stack, original = rig.stack, rig.stack.config.read_text()
    late = f'\n[accounts.late]\nvenue = "paper"\nbase_url = "{stack.paper_url}"\n'

    async def write(text, answer, files=(), children=None):
        """Waits until these services, or else all, have logged this answer once more."""
        children = children or stack.running(*SERVICES)
        before = [child.log.read_text().count(answer) for child in children]
        for file, content in (*files, (stack.config, text)):
            file.write_text(content)
        await rig.until(lambda: all(c.log.read_text().count(answer) > n for c, n in zip(children, before, strict=True)))

    await rig.result(await rig.send("keyed"), status="protected")
    await rig.paper.set_account("keyed", secret="a-new-secret")
    await write(original + late, "Applied the new config", [(stack.folder / "keys/keyed.secret", "a-new-secret")])
    async with Client.from_config(stack.config) as rig.client:
        await rig.result(await rig.send("late"), status="protected")
        await rig.result(await rig.send("keyed", action="close"), status="closed")
        assert (await rig.paper.account("keyed")).position("BTCUSDT") == 0

        await write(original + late + "max_order_notionl = 1\n", "Unknown key accounts.late.max_order_notionl")
        await write(original, "'late' has open lots or orders")
        await rig.result(await rig.send("late", symbol="ETHUSDT", stop_loss="2%", take_profit=None), status="protected")

        await stack.stop("placement")
        await stack.start("placement")
        await Trader(rig, "late").alerted("not_configured")
        await write(original + late, "Applied the new config", children=stack.running("placement"))
        for symbol in ("BTCUSDT", "ETHUSDT"):
            await rig.result(await rig.send("late", action="close", symbol=symbol), status="closed")
        await rig.paper.wait_for("late", lambda ledger: not ledger.open_orders())

        await write(original + "\n", '"Applied the new config","accounts":2')
        await rig.result(await rig.send("late"), status="invalid", reason="unknown_account")
