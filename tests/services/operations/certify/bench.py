"""A run of `certify` against the paper venue, on virtual time."""

import asyncio
from decimal import Decimal
from random import Random

from onceward_infra.settings import Settings
from onceward_schemas.policy import Policy
from onceward_services.operations.certify.run import Certification
from onceward_services.paper.faults import Rule
from onceward_services.paper.venue import PaperVenue
from tests.simulation.network import Session
from tests.simulation.scheduler import Process, Scheduler
from tests.simulation.sockets import on_virtual_time
from tests.simulation.venues import VENUES

NOWHERE = "http://127.0.0.1:1"
"""Never connected to: the network is in this process."""
POLICY = Policy(request_timeout_s=3, send_window_s=2, absent_after_s=4)
COINS = Decimal(7)
CRYPTO = ["binanceusdm", "bybit", "okx", "binance"]


def to_the_end(scheduler, process, work):
    task = process.start(work)
    try:
        with on_virtual_time(scheduler):
            scheduler.run(lambda: task.done() or scheduler.now > 7200)
        return task.result()
    finally:
        scheduler.unwind()


class Bench:
    """The account "ann", with the paper venue's real rate limits. On spot its owner has coins of their own."""

    def __init__(self, venue, *, hedge=False, url=NOWHERE, policy=POLICY, **fields):
        self.scheduler, self.profile = Scheduler(), VENUES[venue]
        self.world, self.process = Process(self.scheduler, "world"), Process(self.scheduler, "certify")
        self.paper = PaperVenue(now_ms=self.scheduler.wall_ms)
        self.engine, self.is_spot = self.paper.engine, venue == "binance"
        self.engine.set_account("ann", kind=self.profile.kind, hedge=hedge)
        if self.is_spot:
            self.engine.set_account("ann", holdings={"ETH": COINS})
        self.symbol = "EURUSD" if venue == "oanda" else "ETHUSDT"
        self.told, self.costs = [], []
        self.certification = Certification(
            settings=Settings(accounts={"ann": self.profile.account("ann", url, policy=policy, **fields)}),
            account="ann",
            http=Session(self, self.world, self.process, Random(1)),
            wall_ms=self.scheduler.wall_ms,
            check_idle=self._is_idle,
            agree=self._agree,
            tell=self._tell,
            random=Random(1),
        )
        self.streams = self.paper.streams
        self.at_trial, self.before_request, self.after_request = {}, lambda request: None, lambda _, reply: reply

    async def serve(self, request):
        try:
            self.before_request(request)
            return self.after_request(request, await self.paper.serve(request))
        except Exception as error:  # Or a broken bend would pass for a timeout.
            self.scheduler.errors.append(repr(error))
            raise

    async def _is_idle(self, market):
        pass

    async def _agree(self, cost):
        self.costs.append(cost)

    def _tell(self, line):
        self.told.append(line)
        for belief, act in self.at_trial.items():
            if line == f"Trying {belief}.":
                act()

    def inject(self, fault):
        self.paper.faults.add(fault)

    def rule(self, operation, **fields):
        self.inject(Rule(operation=operation, **fields))

    def run(self):
        async def run():
            self.certificate = await self.certification.run()
            await asyncio.sleep(60)  # For whatever is still on its way.

        to_the_end(self.scheduler, self.process, run())
        assert self.scheduler.errors == []
        self.findings = {finding.belief: finding for finding in self.certificate.findings}
        return self.certificate

    @property
    def ledger(self):
        return self.paper.account_ledger("ann")

    def beliefs(self, verdict):
        return {name for name, finding in self.findings.items() if finding.verdict == verdict}

    def assert_flat(self):
        ledger = self.ledger
        assert ledger.open_orders() == [], self.certificate.left
        if self.is_spot:
            assert 0 <= ledger.position(self.symbol) == self.certificate.dust < self.engine.markets[self.symbol].step, (
                self.certificate
            )
            assert all(fill.position.quantity >= 0 for fill in ledger.fills), "The owner's coins were sold."
        else:
            assert [held for held in ledger.positions if held.quantity] == [], self.certificate.left

    def assert_clean(self):
        self.assert_flat()
        assert self.certificate.left == (), self.certificate.left
