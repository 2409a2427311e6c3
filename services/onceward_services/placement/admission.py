"""Entries, closes and moves take turns at a venue, so that a crowd of them never stands before a stop."""

from collections.abc import Callable, Container, Iterable
from functools import partial

from onceward_schemas.event import Intent, Leg
from onceward_schemas.message import Millis
from onceward_services.book.decide.context import FRESH_MS, NEXT_ENTRY, TurnRequest
from onceward_services.placement.host import PartitionHost
from onceward_services.runtime.admission import AdmissionQueue, Party
from onceward_services.venues.transport.endpoint import Endpoint
from onceward_services.venues.transport.session import VenueSession

EXITS_LANE, ENTRIES_LANE, PRICES_LANE = 1, 4, 1024
"""Closes and moves go first, and entries have one turn in four. Prices of fills that no order needs go last."""
TURNS_AT_ONCE = 32
KEPT_FOR_EXITS = 8
"""Further places. The entries of a partition whose append has stalled can hold all the others."""
TURNS_A_PASS = 16
PRICES_AT_ONCE = 16
"""With so many places taken, orders are crowding in."""
TURN_HOLD_S = 0.1
SLOW_MS = 500
"""At twice this, orders become unknown and are looked up, which makes a crowded venue slower still."""
ENTRIES_WHEN_SLOW = 8
"""More places than one account can take."""


def new_admission_queue(endpoint: Endpoint) -> AdmissionQueue:
    def places(lane: int) -> int:
        if lane == EXITS_LANE:
            return TURNS_AT_ONCE + KEPT_FOR_EXITS
        if endpoint.last_wait_ms > SLOW_MS:
            return ENTRIES_WHEN_SLOW
        return PRICES_AT_ONCE if lane == PRICES_LANE else TURNS_AT_ONCE

    return AdmissionQueue(places, TURN_HOLD_S, per_pass=TURNS_A_PASS)


class AccountTurns:
    """The turns that one account holds in its venue's queue: one for each lot, and one for `NEXT_ENTRY`."""

    def __init__(self, session: VenueSession, host: PartitionHost, now: Callable[[], Millis], party: Party) -> None:
        self._session, self._host, self._now, self._party = session, host, now, party
        self._account = session.account.name
        self._since: dict[str, Millis] = {}
        self._entry_waits_in: AdmissionQueue | None = None
        self._is_turn_new = False  # One has come since the last plan.

    @property
    def awaits_a_plan(self) -> bool:
        """An owner that is leaving will start no entry."""
        return self._is_turn_new and self._host.takes_entries

    @property
    def _queue(self) -> AdmissionQueue:
        """A reload can give the account another egress. A place that it had in the former queue lapses."""
        return self._host.admission_at(self._session.endpoint)

    @property
    def is_crowded(self) -> bool:
        return self._queue.is_crowded

    @property
    def is_entry_queued(self) -> bool:
        return self._entry_waits_in is self._queue

    def since(self, lot: str) -> Millis | None:
        """A lot keeps its turn until its order is answered, however slow the look-up before it. An entry's lapses."""
        since = self._since.get(lot)
        if since is None or self._is_barred(lot):
            return None
        return None if lot == NEXT_ENTRY and self._now() >= since + FRESH_MS else since

    def request(self, requests: Iterable[TurnRequest]) -> bool:
        """Carry out a plan's requests, until one changes the turns held. Then that plan is out of date: True."""
        self._is_turn_new = False
        for lot, is_wanted in requests:
            before = dict(self._since)
            if not is_wanted:
                self._give_up(lot)
            elif not self._is_barred(lot):
                self._ask(lot)
            if self._since != before:
                return True
        return False

    def answered(self, intent: Intent) -> None:
        """Free this order's place in the queue."""
        if intent.leg is Leg.ENTRY:
            self._queue.leave((self._account, NEXT_ENTRY))
        elif intent.leg is not Leg.TARGET:
            self._give_up(intent.lot)

    def end_entry_turn(self, *, entered: bool) -> None:
        """A turn serves one entry, and is not kept for one that has yet to come."""
        if entered or not any(each.is_waiting_open for each in self._host.book(self._account).active_signals()):
            self._since.pop(NEXT_ENTRY, None)

    def restart(self) -> None:
        """The venue's clock has stepped, so each turn counts from now."""
        self._since = dict.fromkeys(self._since, self._now())

    def keep_only(self, lots: Container[str]) -> None:
        self._since = {lot: since for lot, since in self._since.items() if lot == NEXT_ENTRY or lot in lots}

    def _is_barred(self, lot: str) -> bool:
        """An owner that is leaving starts no entry, and cancels no stop that it may have no time to put back."""
        if self._host.takes_entries:
            return False
        if lot == NEXT_ENTRY or self._session.endpoint.kind.traits.spot:
            return True
        book = self._host.book(self._account)
        return book.may_be_beside_foreign(book.lot(lot))

    def _ask(self, lot: str) -> None:
        lane = ENTRIES_LANE if lot == NEXT_ENTRY else EXITS_LANE
        if is_given := self._queue.ask((self._account, lot), partial(self._admit_later, lot), lane, self._party):
            self._since[lot] = self._now()
        if lot == NEXT_ENTRY:
            self._entry_waits_in = None if is_given else self._queue

    def _admit_later(self, lot: str) -> None:
        self._since[lot], self._is_turn_new = self._session.now(), True
        if lot == NEXT_ENTRY:
            self._entry_waits_in = None
        self._host.replan(self._account)

    def _give_up(self, lot: str) -> None:
        self._since.pop(lot, None)
        self._queue.leave((self._account, lot))
