"""What every benchmark starts from: a broker of its own, and the services beside a paper venue."""

import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from onceward_infra.broker import Broker
from onceward_services.paper.client import PaperClient
from onceward_services.paper.limits import Limits
from onceward_services.tools.local.stack import PIPELINE, Stack

ROOT = Path(__file__).parents[2]
PACKAGES = ("infra", "schemas", "services", "streams")


def unpack(revision, folder):
    """Puts the packages of that commit in the folder."""
    archive = subprocess.run(["git", "archive", revision, *PACKAGES], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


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
async def running(broker, accounts, *, partitions, services=PIPELINE, limits=None, policy=None):
    """Yields the stack and its paper venue. The rate limits are lifted unless given: all accounts share one address."""
    async with AsyncExitStack() as exits:
        folder = Path(exits.enter_context(TemporaryDirectory()))
        stack = Stack(folder, broker.address, accounts, policy=policy, kafka={"partitions": partitions})
        exits.enter_context(stack)
        await stack.start("paper")
        paper = await exits.enter_async_context(PaperClient(stack.paper_url))
        await paper.set_limits(limits or Limits.lifted())
        if services:
            await stack.start(*services)
        yield stack, paper
