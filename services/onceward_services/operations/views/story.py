"""One signal's story: its events, those of its orders, what befell its account meanwhile, and its results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from onceward_schemas import event as e
from onceward_schemas.booking import FundingRead
from onceward_schemas.message import Millis, Part
from onceward_schemas.result import DeadLetter, Result, Status
from onceward_schemas.signal import MOVES
from onceward_services.operations.views.account import moment
from onceward_services.operations.views.sentences import LotEvent, OrderEvent, SymbolEvent, sentence
from onceward_services.operations.views.wording import describe_answer

ONGOING = (Status.UNKNOWN, Status.RESTING, Status.FILLED, Status.PROTECTED)


class Step(Part):
    at: datetime
    kind: str
    """The event's kind, `result` or `dead_letter`."""
    text: str
    client_id: str | None = None


class Story(Part):
    signal_id: str
    account: str | None
    """Null for what intake refused before an account was known, and for dead letters."""
    result: Result | None
    """The newest that `results` still holds."""
    steps: tuple[Step, ...]


@dataclass(slots=True)
class _Thread:
    """The story on one account. A step that is not the signal's own is told only if it came before the end."""

    signal_id: str
    symbol: str
    steps: list[tuple[Step, bool]] = field(default_factory=list)
    acts_on: set[str] = field(default_factory=set)
    orders: dict[str, tuple[str, bool]] = field(default_factory=dict)  # The name of each, and whether it is its own.

    def take(self, event: e.Event, at: Millis) -> None:
        client_id = _client_id(event)
        if isinstance(event, e.Intent):
            self._learn(event)
        name, own = self.orders.get(client_id, ("", None)) if client_id else ("", self._is_own(event))
        if own is not None:
            self.steps.append(
                (Step(at=moment(at), kind=event.kind, text=sentence(event, name), client_id=client_id), own)
            )

    def _learn(self, intent: e.Intent) -> None:
        own = self.signal_id in (intent.lot, intent.signal_id)
        if own or intent.lot in self.acts_on:
            self.orders[intent.client_id] = intent.leg.value, own
            if intent.terms:
                self.orders[intent.terms.first_stop_id] = e.Leg.STOP.value, own

    def _is_own(self, event: e.Event) -> bool | None:
        """False: it is part of the background. None: it has nothing to do with the signal."""
        if isinstance(event, LotEvent):
            if getattr(event, "signal_id", None) == self.signal_id:
                self.acts_on.add(event.lot)
                return True
            return event.lot == self.signal_id or (False if event.lot in self.acts_on else None)
        if isinstance(event, SymbolEvent):
            return False if event.symbol == self.symbol else None
        match event:
            case e.Received():
                return event.routed.signal.id == self.signal_id or None
            case e.ControlSeen() | FundingRead():
                return None
            case e.Refused() | e.CaughtUp() | e.Chained() | e.Noted():
                return event.signal_id == self.signal_id or None
            case e.Commanded(command=command) if command.signal_id:
                return command.signal_id == self.signal_id or None
            case e.Alert(subject=subject) if subject not in ("", self.symbol):
                return subject == self.signal_id or None
        return False


class Teller:
    """Give it the journal's records that count, in order."""

    def __init__(self, signal_id: str) -> None:
        self.signal_id = signal_id
        self._threads: dict[str, _Thread] = {}

    def has_begun_on(self, account: str) -> bool:
        return account in self._threads

    def take(self, record: e.JournalRecord) -> None:
        for event in record.events:
            assert record.account is not None
            if isinstance(event, e.Received) and event.routed.signal.id == self.signal_id:
                self._threads.setdefault(record.account, _Thread(self.signal_id, event.routed.symbol_key))
            if thread := self._threads.get(record.account):
                thread.take(event, record.at)

    def stories(self, results: Iterable[Result], letters: Iterable[DeadLetter]) -> list[Story]:
        answers: dict[str | None, list[Result]] = {account: [] for account in self._threads}
        for result in sorted(results, key=lambda result: result.version):
            answers.setdefault(result.account, []).append(result)
        dead = list(dict.fromkeys(map(_dead_letter, letters)))
        if dead:
            answers.setdefault(None, [])
        return [
            self._story(account, answers[account], [] if account else dead)
            for account in sorted(answers, key=lambda account: (account is None, account))
        ]

    def _story(self, account: str | None, results: list[Result], dead: list[Step]) -> Story:
        latest = results[-1] if results else None
        told = self._threads[account].steps if account in self._threads else []
        if latest and (latest.status not in ONGOING or latest.action in MOVES):
            told = [(step, own) for step, own in told if own or step.at <= latest.at]
        steps = sorted([*(step for step, _ in told), *dead, *_changes(results)], key=lambda step: step.at)
        return Story(signal_id=self.signal_id, account=account, result=latest, steps=tuple(steps))


def _client_id(event: e.Event) -> str | None:
    if isinstance(event, e.Ack | e.Found):
        return event.report.client_id
    return event.client_id if isinstance(event, e.Intent | OrderEvent) else None


def _changes(results: list[Result]) -> Iterator[Step]:
    """A result is published again after a crash or a repost, and is told once."""
    last = None
    for result in results:
        if (text := f"Result: {describe_answer(result)}") != last:
            yield Step(at=result.at, kind="result", text=text)
        last = text


def _dead_letter(letter: DeadLetter) -> Step:
    place = f"offset {letter.offset} of partition {letter.partition} of `signals`"
    text = f"The record at {place} went to dead letters ({letter.reason}). {letter.detail} It read: {letter.payload}"
    return Step(at=letter.at, kind="dead_letter", text=text)
