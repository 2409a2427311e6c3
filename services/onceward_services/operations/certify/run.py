"""One run: prepare, then try each belief and undo what that left, until all are tried or something stops it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

from onceward_infra.errors import Refusal
from onceward_infra.log import LogError
from onceward_infra.ports import stream_url_of
from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks
from onceward_schemas.control import Ban
from onceward_schemas.message import Millis
from onceward_schemas.venue import Market
from onceward_services.book.model.priority import Priority
from onceward_services.journal.bans import Bans
from onceward_services.operations.certify import readiness
from onceward_services.operations.certify.beliefs import Belief, beliefs_about, cost_of
from onceward_services.operations.certify.certificate import Certificate, Cost, Failed, Finding, Inconclusive, Verdict
from onceward_services.operations.certify.recording import Recording
from onceward_services.operations.certify.trader import NeverRead, Trader
from onceward_services.operations.certify.undoing import undo
from onceward_services.venues.adapter import ReadFailed, Unlisted
from onceward_services.venues.registry import Venues
from onceward_services.venues.streams import Streams

logger = logging.getLogger(__name__)

T = TypeVar("T")

INTERRUPTED = "The run was interrupted."


@dataclass(slots=True, kw_only=True)
class Certification:
    settings: Settings
    account: str
    symbol: str | None = None
    http: Any
    wall_ms: Callable[[], Millis]
    check_idle: Callable[[Market], Awaitable[None]]
    """Raises `Refusal` if the services may trade the account. It is asked before each trial."""
    agree: Callable[[Cost], Awaitable[None]]
    """Is given the cost before any order is sent, and may raise."""
    tell: Callable[[str], None]
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    """Ends the trials. Nothing ends the undoing."""
    bans: Bans = field(default_factory=Bans)
    announce: Callable[[Ban], None] = lambda _: None
    recording: Recording = field(default_factory=Recording)
    random: Random = field(default_factory=Random)

    async def run(self) -> Certificate:
        """Raises `Refusal`, with nothing sent, if the account is not ready."""
        account = self.settings.accounts[self.account]
        async with Tasks() as tasks:
            try:
                trader, is_live = await self._unless_stopped(self._prepare(tasks))
            except (ReadFailed, Unlisted) as failure:
                raise Refusal(f"The account {self.account!r} could not be read. {failure}") from None
            except Inconclusive as interruption:
                raise Refusal(f"{interruption} No order was sent.") from None
            beliefs = beliefs_about(trader.session.endpoint.kind)
            if stream_url_of(account, self.settings) is None:  # It is only polled.
                beliefs = [belief for belief in beliefs if belief.name != "stream"]
            cost = cost_of(beliefs, trader, live=is_live)
            await self.agree(cost)
            findings, left = await self._try_all(beliefs, trader)
        return Certificate(
            account=self.account,
            venue=account.venue,
            cost=cost,
            findings=tuple(findings),
            left=tuple(left),
            dust=trader.dust,
        )

    async def _prepare(self, tasks: Tasks) -> tuple[Trader, bool]:
        """With the trader, whether the account has real money."""
        account = self.settings.accounts[self.account]
        alone = self.settings.model_copy(update={"accounts": {self.account: account}})
        venues = Venues(
            alone, self.http, tasks, self.bans, self.announce, self.wall_ms, self.random, self.recording.tap
        )
        session, venues.share = venues.sessions[self.account], 1
        if not session.has_key:
            raise Refusal(session.key_fault or f"The account {self.account!r} has no key.")
        self.recording.begin(session, venues.keys[self.account])
        await session.endpoint.read_markets(self.recording.of(session.at(Priority.ENTER)))
        assert session.endpoint.markets is not None
        market = self.recording.market = readiness.choose_market(session.endpoint.markets, account, self.symbol)
        streams = Streams(alone, venues, tasks, enabled=True)
        trader = Trader(session, market, streams, tasks, self.recording, self.random)
        await self.check_idle(market)
        await readiness.check_fit(trader)
        trader.owners = await readiness.check_flat(trader)
        trader.price = await trader.venue.price(market)
        trader.hedged = await trader.venue.hedged()
        readiness.check_size(trader)
        return trader, readiness.is_real_money(account, self.settings, venues.keys[self.account])

    async def _try_all(self, beliefs: list[Belief], trader: Trader) -> tuple[list[Finding], list[str]]:
        findings: list[Finding] = []
        left: list[str] = []
        obstacle = None
        for belief in beliefs:
            if why := belief.why_not(trader.market):
                findings.append(Finding(belief=belief.name, claim=belief.claim, verdict="not_tried", detail=why))
            elif obstacle := obstacle or await self._obstacle(trader):
                findings.append(_finding(belief, "not_tried", obstacle))
            else:
                sent = len(trader.sent)
                try:
                    findings.append(await self._try(belief, trader))
                finally:
                    left = await undo(trader, self.tell) if len(trader.sent) > sent else []
                obstacle = "An earlier trial could not be undone." if left else None
        return findings, left

    async def _obstacle(self, trader: Trader) -> str | None:
        """Why no more trials may begin."""

        async def is_ready() -> bool:
            await self.check_idle(trader.market)
            await trader.session.endpoint.read_clock(trader.venue)
            await readiness.check_flat(trader)
            trader.price = await trader.venue.price(trader.market)
            return True

        try:
            await self._unless_stopped(trader.until(is_ready))
        except (Refusal, LogError, ReadFailed, Unlisted, Inconclusive) as cause:
            return str(cause) or "The venue no longer lists the symbol."
        return None

    async def _try(self, belief: Belief, trader: Trader) -> Finding:
        assert belief.trial is not None
        self.tell(f"Trying {belief.name}.")
        try:
            return _finding(belief, "held", await self._unless_stopped(belief.trial(trader)))
        except Failed as failure:
            return _finding(belief, "failed", str(failure))
        except Inconclusive as cause:
            return _finding(belief, "not_tried", str(cause))
        except (ReadFailed, Unlisted) as failure:
            if isinstance(failure, NeverRead) and await _answers(trader):
                return _finding(belief, "failed", f"The venue is up, and a read that this needs fails. {failure}")
            return _finding(belief, "not_tried", f"The venue could not be read. {failure}")
        except Exception as error:
            logger.exception("A trial failed")
            return _finding(belief, "not_tried", f"An internal error: {type(error).__name__}.")

    async def _unless_stopped(self, work: Awaitable[T]) -> T:
        working, stopped = asyncio.ensure_future(work), asyncio.ensure_future(self.stop.wait())
        both: list[asyncio.Future[Any]] = [working, stopped]
        try:
            if not self.stop.is_set():
                await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in both:
                each.cancel()
            await asyncio.wait(both)
        if working.cancelled():
            raise Inconclusive(INTERRUPTED)
        return working.result()


def _finding(belief: Belief, verdict: Verdict, detail: str) -> Finding:
    is_inconclusive = verdict == "not_tried"
    return Finding(belief=belief.name, claim=belief.claim, verdict=verdict, detail=detail, inconclusive=is_inconclusive)


async def _answers(trader: Trader) -> bool:
    with suppress(ReadFailed, Unlisted):
        await trader.venue.hedged()
        await trader.venue.server_time()
        return True
    return False
