"""A key that can withdraw opens nothing."""

from onceward_infra.log import Outgoing
from onceward_schemas.control import Command, Control
from onceward_schemas.topics import Topic


async def test_entries_are_denied_until_the_key_can_no_longer_withdraw(start, paper):
    await paper.set_account("ann", can_withdraw=True)
    services = await start("binanceusdm", sweep_every_s=0.2)
    assert (await services.result(services.send(), "denied")).reason == "bad_key"
    assert [alert.code for alert in services.events("alert")] == ["unsafe_key"]

    resume = Control(item=Command(verb="resume", by="ann", at=0))
    services.cluster.write(Topic.CONTROL, 0, [Outgoing(resume.encode())])
    await services.until(lambda: services.events("commanded"))
    assert "withdraw" in (await services.result(services.send(), "denied")).detail
    assert not (await services.ledger()).requests_for("entry")

    await paper.set_account("ann", can_withdraw=False)
    await services.until(lambda: not services.events("vetted")[-1].objection)
    await services.result(services.send(), "protected")
