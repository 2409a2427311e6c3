"""The scenes: what is sent, and what the venue is made to do about it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

from onceward_infra.errors import Refusal
from onceward_schemas.result import Result
from onceward_schemas.signal import Signal
from onceward_services.client import Answer, Client, is_settled, stamped
from onceward_services.paper.client import PaperClient
from onceward_services.paper.faults import Canned, Rule, SilentStream

SCENE_WITHIN_S = 45
SHORTENED = {"send_window_s": 2, "absent_after_s": 1, "request_timeout_s": 3, "protect_within_s": 3}
ACCOUNTS: dict[str, Mapping[str, object]] = {"main": {}, "hasty": SHORTENED}


@dataclass
class Exchange:
    """A signal, and all that came back."""

    signal: Signal
    trace_id: str | None
    sent_s: float
    answers: list[tuple[float, Answer]] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        return [answer for _, answer in self.answers if isinstance(answer, Result)]

    @property
    def last(self) -> Result | None:
        return self.results[-1] if self.results else None


@dataclass
class Scene:
    account: str
    started_s: float
    exchanges: list[Exchange] = field(default_factory=list)


Act = Callable[[Scene], Awaitable[None]]


class DemoScript:
    def __init__(self, client: Client, paper: PaperClient) -> None:
        self.exchanges: dict[str, Exchange] = {}
        self._client = client
        self._paper = paper
        self.script: list[tuple[str, str, Act]] = [
            ("A normal entry", "main", self._normal),
            ("The sender reposts it under a new id", "main", self._repost),
            ("A 0.05 BTC buy fills, its reply is lost, and the price moves on", "main", self._lost_reply),
            ("A request never arrives, and the sender deliberately sends again", "hasty", self._lost_request),
            ("The venue keeps refusing a stop", "hasty", self._failing_stop),
        ]

    async def play(self, account: str, act: Act) -> Scene:
        scene = Scene(account, time.time())
        await act(scene)
        await self._paper.clear()
        return scene

    async def _normal(self, scene: Scene) -> None:
        await self._send(scene, "normal", "ETH", "1.5")

    async def _repost(self, scene: Scene) -> None:
        await self._send(scene, "repost", "ETH", "1.5")

    async def _lost_reply(self, scene: Scene) -> None:
        await self._paper.inject(SilentStream())  # Or the order stream would give the fill away at once.
        await self._paper.inject(Rule(operation="entry", reply="never", then_price=Decimal(60_150)))
        await self._send(scene, "lost-reply", "BTC", "0.05", stop_loss="58000", take_profit="64000")

    async def _lost_request(self, scene: Scene) -> None:
        await self._paper.inject(Rule(operation="entry", executes=False, reply="never"))
        await self._send(scene, "lost-request", "SOL", "20")
        await self._send(scene, "second-try", "SOL", "20")

    async def _failing_stop(self, scene: Scene) -> None:
        overloaded = Canned.error(503, -1008, "Server is currently overloaded with other requests.")
        await self._paper.inject(Rule(operation="stop", times=None, executes=False, reply=overloaded))
        await self._send(scene, "no-stop", "ETH", "2", take_profit=None)

    async def _send(self, scene: Scene, id: str, base: str, amount: str, **changes: str | None) -> None:
        fields = {"id": id, "account": scene.account, "symbol": f"{base}/USDT:USDT", "side": "long", "amount": amount}
        sent_s = time.time()
        sent = await self._client.publish(stamped({**fields, "stop_loss": "2%", "take_profit": "4%", **changes}))
        exchange = self.exchanges[id] = Exchange(sent.signal, sent.trace_id, sent_s)
        scene.exchanges.append(exchange)
        with suppress(TimeoutError):  # the claims will say what is missing
            async with asyncio.timeout(SCENE_WITHIN_S):
                async for answer in sent.answers():
                    exchange.answers.append((time.time(), answer))
                    if not isinstance(answer, Result) or _is_complete(answer):
                        return
        if not exchange.answers:
            raise Refusal(f"The signal {id!r} got no answer within {SCENE_WITHIN_S} s.")


def _is_complete(result: Result) -> bool:
    return (
        is_settled(result) and result.target_status != "pending" and bool(result.average_price) == bool(result.filled)
    )
