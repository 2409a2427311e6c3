"""Watches the config and the key files that it names, and passes on each change that is safe."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from onceward_infra import metrics
from onceward_infra.config import load_settings
from onceward_infra.egress import check_moves
from onceward_infra.errors import Refusal
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.log import LogError, Outgoing
from onceward_infra.reloads import Reloads
from onceward_infra.settings import Settings
from onceward_schemas.control import ConfigNotice, Control
from onceward_schemas.topics import Topic
from onceward_services.journal import checkpoints
from onceward_services.journal.control import ControlFeed

logger = logging.getLogger(__name__)

STAT_EVERY_S = 1.0
TRY_AGAIN_S = 5.0
FIXED = ("data_dir", "kafka", "http", "instance", "alerts")
CALL_VENUES = ("placement", "reconciler")
"""The other services need not have the proxies' URLs, nor the local addresses."""


class ConfigWatch:
    """In a thread, since a large config takes longer to parse than a stop should wait."""

    def __init__(
        self, service: str, path: Path, settings: Settings, vet: Callable[[Settings], object], after_s: float
    ) -> None:
        self.reloads = Reloads()
        self._service, self._path, self._settings, self._vet, self._after_s = service, path, settings, vet, after_s
        # Of the last config that could be read: a refused one may be waiting for its key file.
        self._named_files = _files_named_by(settings)
        self._complaint = ""
        self._reported: str | None = None  # What `control` says of this service. An earlier run may have left one.

    def start(self) -> Reloads:
        threading.Thread(target=self._watch, args=(self._stamps(),), name="config", daemon=True).start()
        return self.reloads

    def _watch(self, taken: object) -> None:
        before, retry_at, report_at = taken, 0.0, time.monotonic() + TRY_AGAIN_S
        while True:
            time.sleep(STAT_EVERY_S)
            stamps = self._stamps()
            # Only once the files have stood still: an editor, or a new key and its secret, write in steps.
            if stamps != before:
                before, retry_at = stamps, 0.0
            elif stamps != taken and time.monotonic() >= retry_at:
                taken, retry_at = stamps if self._take() else taken, time.monotonic() + TRY_AGAIN_S
            if self._complaint != self._reported and (self._complaint or time.monotonic() >= report_at):
                self._report()

    def _report(self) -> None:
        """On `control`, for `status`, the dashboard and the pager."""
        metrics.CONFIG_REFUSED.set(int(bool(self._complaint)))
        with suppress(LogError, Refusal):
            asyncio.run(report_refusal(self._settings, self._service, self._complaint or None))
            self._reported = self._complaint

    def _stamps(self) -> list[tuple[Path, object]]:
        return [(file, _stamp(file)) for file in (self._path, *self._named_files)]

    def _take(self) -> bool:
        try:
            new = load_settings(self._path)
            self._named_files = _files_named_by(new)
            if changed := [name for name in FIXED if getattr(new, name) != getattr(self._settings, name)]:
                raise Refusal(f"A change to `{changed[0]}` needs a restart.")
            self._vet(new)
            if self._service in CALL_VENUES:
                check_moves(self._settings, new)
            asyncio.run(check_leaving(self._settings, new))
        except (Refusal, LogError) as refusal:
            if self._complaint != str(refusal):
                logger.error("The new config is refused, and the old one stays: %s", refusal)
            self._complaint = str(refusal)
            return False
        time.sleep(self._after_s)
        self._settings = self.reloads.latest = new
        self._complaint = ""
        return True


def _files_named_by(settings: Settings) -> list[Path]:
    tables = (*settings.accounts.values(), *settings.sources.values(), *settings.egress.values())
    return [value for table in tables for _, value in table if isinstance(value, Path)]


def _stamp(file: Path) -> object:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


async def report_refusal(settings: Settings, service: str, refusal: str | None) -> None:
    async with KafkaLog(settings) as log:
        control = ControlFeed(log)
        await control.catch_up()
        known = control.refused_configs.get(service)
        if refusal != (known and known.refusal):
            notice = ConfigNotice(service=service, refusal=refusal, at=time.time_ns() // 1_000_000)
            await log.append(Topic.CONTROL, 0, [Outgoing(Control.of(notice).encode())])


async def check_leaving(old: Settings, new: Settings) -> None:
    """An account that is removed, or pointed at another venue, must have nothing left that needs looking after."""
    leaving = [
        name
        for name, account in old.accounts.items()
        if name not in new.accounts or new.accounts[name].endpoint != account.endpoint
    ]
    if not leaving:
        return
    async with KafkaLog(old) as log:
        for partition in sorted(set(map(old.partition_of, leaving))):
            books = (await checkpoints.load(log, partition)).books
            for name in leaving:
                if name in books and books[name].needs_its_venue:
                    raise Refusal(
                        f"The account {name!r} has open lots or orders. "
                        f"Put it back and run `onceward flatten --account {name}`, or if its key no longer works "
                        f"`onceward abandon --account {name}`. The config is then taken."
                    )
