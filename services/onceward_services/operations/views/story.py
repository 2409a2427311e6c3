"""One signal's story: its events, those of its orders, what befell its account meanwhile, and its results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onceward_schemas import event as e
from onceward_schemas.booking import FundingRead
from onceward_schemas.message import Millis, Part
from onceward_schemas.result import DeadLetter, Result, Status
from onceward_schemas.signal import MOVES
from onceward_schemas.units import Unit, base_asset
from onceward_schemas.venue import OrderReport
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
class _Order:
    name: str
    is_own: bool
    rests: bool
    is_known: bool = False
    """The venue has said what became of it."""

    def hear(self, report: OrderReport) -> None:
        self.is_known |= self.rests or report.state != "open"


class _Entry(NamedTuple):
    event: e.Event
    at: Millis
    order: str
    is_own: bool


@dataclass(slots=True)
class _Thread:
    """The story on one account. A step that is not the signal's own is told only if it came before the end."""

    signal_id: str
    symbol: str
    entries: list[_Entry] = field(default_factory=list)
    acts_on: set[str] = field(default_factory=set)
    orders: dict[str, _Order] = field(default_factory=dict)

    def take(self, event: e.Event, at: Millis) -> None:
        if isinstance(event, e.Intent):
            self._learn(event)
        client_id = _client_id(event)
        if client_id is None:
            if (own := self._is_own(event)) is not None:
                self.entries.append(_Entry(event, at, "", own))
        elif order := self.orders.get(client_id):
            if isinstance(event, e.Ack | e.Found):
                order.hear(event.report)
            # A request can time out long after a look-up has found its order. That leaves nothing unknown.
            if not (isinstance(event, e.Unknown) and order.is_known):
                self.entries.append(_Entry(event, at, order.name, order.is_own))

    def steps(self, unit: Unit, ended_at: datetime | None) -> Iterator[Step]:
        for event, at, order, is_own in self.entries:
            if is_own or ended_at is None or moment(at) <= ended_at:
                text = sentence(event, unit, order)
                yield Step(at=moment(at), kind=event.kind, text=text, client_id=_client_id(event))

    def _learn(self, intent: e.Intent) -> None:
        own = self.signal_id in (intent.lot, intent.signal_id)
        if own or intent.lot in self.acts_on:
            self.orders[intent.client_id] = _Order(intent.leg.value, own, rests=intent.price is not None)
            if intent.terms:
                self.orders[intent.terms.first_stop_id] = _Order(e.Leg.STOP.value, own, rests=True)

    def _is_own(self, event: e.Event) -> bool | None:
        """False: it is part of the background. None: it has nothing to do with the signal."""
        if isinstance(event, LotEvent):
            if getattr(event, "signal_id", None) == self.signal_id:
                self.acts_on.add(event.lot)
                return True
            return event.lot == self.signal_id or (False if event.lot in self.acts_on else None)
        if isinstance(event, e.Measured):
            return None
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
    """Give it the journal's records that count, in order, from the signal's `Received` on or from any earlier one."""

    def __init__(self, signal_id: str) -> None:
        self.signal_id = signal_id
        self._threads: dict[str, _Thread] = {}
        self._units: dict[tuple[str, str], Unit] = {}  # By account and symbol.

    def has_begun_on(self, account: str) -> bool:
        return account in self._threads

    def take(self, record: e.JournalRecord) -> None:
        for event in record.events:
            assert record.account is not None
            if measured := _unit_in(event):
                symbol, unit = measured
                self._units[record.account, symbol] = unit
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
        told: Iterable[Step] = ()
        if account and (thread := self._threads.get(account)):
            is_over = latest and (latest.status not in ONGOING or latest.action in MOVES)
            unit = self._units.get((account, thread.symbol)) or _unit_by(results) or Unit.unknown(thread.symbol)
            told = thread.steps(unit, latest.at if latest and is_over else None)
        steps = sorted([*told, *dead, *_changes(results)], key=lambda step: step.at)
        return Story(signal_id=self.signal_id, account=account, result=latest, steps=tuple(steps))


def _unit_in(event: e.Event) -> tuple[str, Unit] | None:
    """With its symbol's key."""
    match event:
        case e.Received(unit=Unit() as unit):
            return event.routed.symbol_key, unit
        case e.Measured():
            return event.symbol, event.unit
        case e.Intent(terms=e.Terms(market=market)) | e.Adopted(entry=e.Intent(terms=e.Terms(market=market))):
            return market.key, Unit.of(market)
    return None


def _unit_by(results: list[Result]) -> Unit | None:
    """Before format 3 a close's events did not name its market. Its result has the same fill in both measures."""
    result = next((result for result in reversed(results) if result.filled), None)
    if not (result and result.filled and result.symbol):
        return None
    asset = base_asset(result.symbol)
    if result.contracts and result.symbol.partition(":")[2].partition("-")[0] == asset:
        return None  # An inverse contract, whose coins vary with the price.
    per_contract = result.filled / result.contracts if result.contracts else Decimal(1)
    return Unit(symbol=result.symbol, asset=asset, per_contract=per_contract)


def _client_id(event: e.Event) -> str | None:
    if isinstance(event, e.Ack | e.Found):
        return event.report.client_id
    return event.client_id if isinstance(event, e.Intent | OrderEvent) else None


def _changes(results: list[Result]) -> Iterator[Step]:
    """A result is published again after a crash or a repost, and is told once.

    They keep their order even if the venue's clock has stepped back.
    """
    last, at = None, moment(0)
    for result in results:
        at = max(at, result.at)
        if (text := f"Result: {describe_answer(result)}") != last:
            yield Step(at=at, kind="result", text=text)
        last = text


def _dead_letter(letter: DeadLetter) -> Step:
    place = f"offset {letter.offset} of partition {letter.partition} of `signals`"
    text = f"The record at {place} went to dead letters ({letter.reason}). {letter.detail} It read: {letter.payload}"
    return Step(at=letter.at, kind="dead_letter", text=text)
