"""What every benchmark starts from: a broker of its own, and the services beside a paper venue."""

from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from onceward_infra.broker import Broker
from onceward_services.paper.client import PaperClient
from onceward_services.paper.limits import Limits
from onceward_services.tools.local.stack import PIPELINE, Stack


@contextmanager
def own_broker():
    with TemporaryDirectory() as folder:
        broker = Broker(0, Path(folder))
        broker.start()
        try:
            yield broker
        finally:
            broker.kill()


@asynccontextmanager
async def running(broker, accounts, *, partitions, services=PIPELINE, limits=None):
    """Yields the stack and its paper venue. The rate limits are lifted unless given: all accounts share one address."""
    async with AsyncExitStack() as exits:
        folder = Path(exits.enter_context(TemporaryDirectory()))
        stack = exits.enter_context(Stack(folder, broker.address, accounts, kafka={"partitions": partitions}))
        await stack.start("paper")
        paper = await exits.enter_async_context(PaperClient(stack.paper_url))
        await paper.set_limits(limits or Limits.lifted())
        if services:
            await stack.start(*services)
        yield stack, paper
