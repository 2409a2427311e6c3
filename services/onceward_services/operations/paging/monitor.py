"""What is wrong now, by the whole journal and `control`. It needs no other service to be alive."""

import time
from collections.abc import Collection, Iterator

from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.event import Alert, AlertCode, JournalRecord
from onceward_services.journal import checkpoints
from onceward_services.journal.control import ControlFeed
from onceward_services.journal.scan import JournalScan
from onceward_services.operations.paging.causes import BANNED, REFUSED_CONFIG, SERVICE_OF, Cause, Trouble
from onceward_services.operations.views.reading import now_ms, read_status
from onceward_services.operations.views.services import EFFECTS, remedy_for
from onceward_services.operations.views.status import whom_it_stops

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
        self._unwatched_since: float | None = None
        self._details: dict[str, str] = {}  # By service, while it is down.

    async def look(self, down: Collection[str] = ()) -> list[Trouble]:
        """`down` are the services that have been silent for too long."""
        await self._control.catch_up()
        for partition in range(self.settings.kafka.partitions):
            scan = self._skimmers.get(partition) or await self._load(partition)
            async for record in scan.read(_may_matter):
                self._take(record)
        alerts, self._fired = self._fired | self._firing, {}
        refusals = self._control.refused_configs.items()
        configs = (Trouble(Cause(REFUSED_CONFIG), notice.refusal or "", subject=name) for name, notice in refusals)
        return [*await self._of_services(down), *configs, *self._of_bans(), *self._of_alerts(alerts)]

    async def _load(self, partition: int) -> JournalScan:
        """Only what still fires is taken from history."""
        fold = await checkpoints.load(self._log, partition)
        for book in fold.books.values():
            if book.account in self.settings.accounts or book.needs_its_venue:  # Or nobody would end its alerts.
                self._firing |= {(book.account, alert.code, alert.subject): alert for alert in book.alerts.values()}
        self._skimmers[partition] = JournalScan(self._log, partition, fold.offset, fold.epoch)
        return self._skimmers[partition]

    def _take(self, record: JournalRecord) -> None:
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
                address = "" if ban.account else whom_it_stops(ban)
                yield Trouble(Cause(BANNED, ban.endpoint.split()[0]), detail, ban.account or "", address)

    def _of_alerts(self, alerts: dict[Key, Alert]) -> Iterator[Trouble]:
        recent = now_ms() - AFTER_BAN_MS
        is_unwatched = self._has_long_been_unwatched()
        for (name, code, subject), alert in alerts.items():
            if code is AlertCode.NO_RECONCILER and not is_unwatched:
                continue
            account = self.settings.accounts.get(name)
            banned_until = account and self._control.bans.until(
                account.endpoint, self.settings.egress_of(account), name
            )
            if code is AlertCode.UNREACHABLE and banned_until and banned_until > recent:
                continue
            venue = account.venue if account and code not in OF_NO_VENUE else ""
            yield Trouble(Cause(code.value, venue), alert.detail, name, subject)

    def _has_long_been_unwatched(self) -> bool:
        """Placement misses a reconciler sooner than a slow takeover ends, and one that runs but does not catch up."""
        if not any(code is AlertCode.NO_RECONCILER for _, code, _ in self._firing):
            self._unwatched_since = None
            return False
        self._unwatched_since = self._unwatched_since or time.monotonic()
        return time.monotonic() >= self._unwatched_since + self._silent_s

    async def _of_services(self, down: Collection[str]) -> list[Trouble]:
        """In the words of `status`, which is read once for each incident. By a skewed clock it may not list one."""
        if any(service not in self._details for service in down):
            status = await read_status(self._log, self.settings)
            self._details = {each.service: each.detail for each in status.services_down}
        self._details = {service: self._details.get(service, EFFECTS[service]) for service in down}
        return [
            Trouble(Cause(code), f"{self._details[service]} {remedy_for(service)}")
            for code, service in SERVICE_OF.items()
            if service in down
        ]


def _may_matter(value: bytes) -> bool:
    return b'"kind":"alert"' in value
