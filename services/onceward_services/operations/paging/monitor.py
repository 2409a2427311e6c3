"""What is wrong now, by the whole journal and `control`. It needs no other service to be alive."""

import time
from collections.abc import Iterator

from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.event import Alert, AlertCode, JournalRecord
from onceward_services.journal import checkpoints
from onceward_services.journal.control import ControlFeed
from onceward_services.journal.scan import JournalScan
from onceward_services.operations.paging.causes import BANNED, NO_PLACEMENT, REFUSED_CONFIG, Cause, Trouble
from onceward_services.operations.views.reading import now_ms

AFTER_BAN_MS = 30_000
"""For so long after a ban, an account that has yet to be read again is put down to it."""

OF_NO_VENUE = (AlertCode.NO_RECONCILER, AlertCode.UNREADABLE_RECORD, AlertCode.TOPIC_REPLACED)

Key = tuple[str, AlertCode, str]


class AlertMonitor:
    def __init__(self, settings: Settings, log: Log, silent_s: float) -> None:
        self.settings, self._log, self._silent_s = settings, log, silent_s
        self._control = ControlFeed(log)
        self._skimmers: dict[int, JournalScan] = {}
        self._firing: dict[Key, Alert] = {}
        self._fired: dict[Key, Alert] = {}  # Since the last look, even if it is over already.
        self._heard_at: dict[int, float] = {}
        self._listening_since = time.monotonic()

    def start_listening(self) -> None:
        """Silence counts from now: placement could not be heard while Kafka was down."""
        self._heard_at, self._listening_since = {}, time.monotonic()

    async def look(self, *, placement_was_down: bool) -> list[Trouble]:
        await self._control.catch_up()
        for partition in range(self.settings.kafka.partitions):
            scan = self._skimmers.get(partition) or await self._load(partition)
            async for record in scan.read(_may_matter):
                self._take(partition, record)
        alerts, self._fired = self._fired | self._firing, {}
        refusals = self._control.refused_configs.items()
        configs = (Trouble(Cause(REFUSED_CONFIG), notice.refusal or "", subject=name) for name, notice in refusals)
        return [*configs, *self._of_bans(), *self._of_alerts(alerts), *self._of_no_response(placement_was_down)]

    async def _load(self, partition: int) -> JournalScan:
        """Only what still fires is taken from history."""
        fold = await checkpoints.load(self._log, partition)
        for book in fold.books.values():
            if book.account in self.settings.accounts or book.needs_its_venue:  # Or nobody would end its alerts.
                self._firing |= {(book.account, alert.code, alert.subject): alert for alert in book.alerts.values()}
        self._skimmers[partition] = JournalScan(self._log, partition, fold.offset, fold.epoch)
        self._listening_since = time.monotonic()
        return self._skimmers[partition]

    def _take(self, partition: int, record: JournalRecord) -> None:
        if record.mark:
            self._heard_at[partition] = time.monotonic()
        for alert in record.events:
            if isinstance(alert, Alert):
                key = (record.account or "", alert.code, alert.subject)
                if alert.firing:
                    self._firing[key] = self._fired[key] = alert
                else:
                    self._firing.pop(key, None)

    def _of_bans(self) -> Iterator[Trouble]:
        now = now_ms()
        for ban in self._control.bans:
            if ban.until > now:
                detail = f"{(ban.until - now) / 1000:.0f} s are left, in which not even a stop is sent. {ban.cause}"
                address = "" if ban.account else f"egress {ban.egress}"
                yield Trouble(Cause(BANNED, ban.endpoint.split()[0]), detail, ban.account or "", address)

    def _of_alerts(self, alerts: dict[Key, Alert]) -> Iterator[Trouble]:
        recent = now_ms() - AFTER_BAN_MS
        banned = {(ban.endpoint, ban.account) for ban in self._control.bans if ban.until > recent}
        for (name, code, subject), alert in alerts.items():
            account = self.settings.accounts.get(name)
            if code is AlertCode.UNREACHABLE and account and banned & {(account.endpoint, n) for n in (None, name)}:
                continue
            venue = account.venue if account and code not in OF_NO_VENUE else ""
            yield Trouble(Cause(code.value, venue), alert.detail, name, subject)

    def _of_no_response(self, was_down: bool) -> Iterator[Trouble]:
        """By this process's clock, so that neither a skewed one nor a night's shutdown looks like silence."""
        limit = time.monotonic() - self._silent_s
        unheard = limit if was_down else self._listening_since  # An all-clear needs a heartbeat.
        if any(self._heard_at.get(partition, unheard) <= limit for partition in self._skimmers):
            yield Trouble(Cause(NO_PLACEMENT), "Partitions have no owner, so nobody places or mends their stops.")


def _may_matter(value: bytes) -> bool:
    return b'"kind":"alert"' in value or b'"kind":"heartbeat"' in value
