"""The services that are down: since when, what that means, what waits, and what to do."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from onceward_infra.kafka.pulses import STAMPED_ON
from onceward_infra.settings import Settings
from onceward_schemas.message import Millis, Part
from onceward_services.journal.fold import Fold
from onceward_services.operations.views.account import moment
from onceward_services.operations.views.signs import Backlog, Signs, silent_posts

SILENT_MS = 15_000
"""An owner writes a heartbeat at least every ten seconds."""
PARTITIONS_NAMED = 12

NAMES = {"dedup": "Dedup", "placement": "Placement", "reconciler": "The reconciler", "gateway": "The gateway"}
EFFECTS = {
    "dedup": "No signal is traded, except a full close of an open lot, which placement takes by itself.",
    "placement": "Nothing is traded, not even a close, and no stop is placed or repaired.",
    "reconciler": "No venue is swept, so a stop that is cancelled or fires goes unnoticed. Entries wait.",
    "gateway": "Signals sent over HTTP are lost unless their senders try again, and there is no dashboard.",
}


class ServiceDown(Part):
    service: str
    title: str
    partitions: tuple[int, ...]
    """Those that no instance serves."""
    since: datetime | None
    """Its last sign of life there. Null: none is on record."""
    waiting: int
    """The signals that wait for it. Counting those in Kafka stops at a thousand."""
    closes: int
    in_kafka: int
    """Of those signals: the closes, and the ones that no account's book has yet."""
    detail: str
    """Since when, what it means, and what waits."""
    remedy: str


def is_live(fold: Fold, now: Millis) -> bool:
    return fold.heard_at is not None and not fold.left_cleanly and now < fold.heard_at + SILENT_MS


def title_of(service: str) -> str:
    return f"{NAMES[service]} is not running"


def remedy_for(service: str) -> str:
    return f"Read the end of its log, kill it if it hangs, and start it: onceward run {service}"


def unserved(settings: Settings, folds: Mapping[int, Fold], signs: Signs, now: Millis) -> dict[str, list[int]]:
    """By service. Placement is judged by its heartbeats in the journal, which tell of a shutdown at once."""
    posts = [post for post in silent_posts(settings, signs.pulses, signs.at) if post[0] != "placement"]
    posts += [("placement", partition) for partition, fold in folds.items() if not is_live(fold, now)]
    by_service = {service: [partition for name, partition in posts if name == service] for service in STAMPED_ON}
    return {service: partitions for service, partitions in by_service.items() if partitions}


def owner_heard_at(fold: Fold, partition: int, signs: Signs) -> Millis | None:
    """Pulses come ten times as often as heartbeats."""
    if fold.heard_at is None or fold.left_cleanly:
        return fold.heard_at
    return max(fold.heard_at, signs.pulses.get(("placement", partition), 0))


def services_down(settings: Settings, folds: Mapping[int, Fold], signs: Signs, now: Millis) -> tuple[ServiceDown, ...]:
    down = unserved(settings, folds, signs, now)
    return tuple(_down(settings, service, partitions, folds, signs) for service, partitions in down.items())


def _down(
    settings: Settings, service: str, partitions: Sequence[int], folds: Mapping[int, Fold], signs: Signs
) -> ServiceDown:
    is_placement = service == "placement"
    heard = (owner_heard_at(folds[n], n, signs) if is_placement else signs.pulses.get((service, n)) for n in partitions)
    last = min(filter(None, heard), default=None)
    since = moment(last) if last else None
    how = "was shut down" if is_placement and all(folds[n].left_cleanly for n in partitions) else "was last heard from"
    when = f"{how} at {since:%Y-%m-%d %H:%M:%S} UTC" if since else "has given no sign of life"
    everywhere = 1 if service == "gateway" else settings.kafka.partitions
    where = f" on {_listed(partitions)}" if len(partitions) < everywhere else ""
    backlog = signs.backlogs.get(service, Backlog())
    held_up = list(_held_up(service, [folds[n] for n in partitions if n in folds]))
    waiting, closes = backlog.signals + len(held_up), backlog.closes + held_up.count("close")
    waits = f" Signals that wait for it: {'over ' * backlog.is_cut_short}{waiting:,} (closes: {closes:,})."
    return ServiceDown(
        service=service,
        title=title_of(service),
        partitions=tuple(partitions),
        since=since,
        waiting=waiting,
        closes=closes,
        in_kafka=backlog.signals,
        detail=f"{NAMES[service]} {when}{where}. {EFFECTS[service]}{waits if waiting else ''}",
        remedy=remedy_for(service),
    )


def _held_up(service: str, folds: Sequence[Fold]) -> Iterator[str]:
    """The action of each signal that is in the books already, and cannot go on without this service."""
    for book in (book for fold in folds for book in fold.books.values()):
        for each in book.active_signals():
            if each.waiting and (service == "placement" or (service == "reconciler" and each.is_waiting_open)):
                yield each.signal.action


def _listed(partitions: Sequence[int]) -> str:
    more = ", ..." if len(partitions) > PARTITIONS_NAMED else ""
    return f"partition{'s' * (len(partitions) > 1)} {', '.join(map(str, partitions[:PARTITIONS_NAMED]))}{more}"
