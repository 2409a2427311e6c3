"""Turns what is wrong with each account into one message for each cause."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onceward_schemas.event import AlertCode
from onceward_services.operations.views.services import NAMES, title_of

BANNED, NO_KAFKA, REFUSED_CONFIG = "banned", "no_kafka", "config_refused"
SERVICE_OF = {f"no_{service}": service for service in NAMES}
"""By the code that says that it is down."""

CLEAR_AFTER_S = 10
"""So that a cause which comes and goes is one incident."""
LULL_S = 300
"""An account that joins a cause after so long a lull is a new incident, which an old halt must not hide."""
ACCOUNTS_NAMED = 5

TITLES: dict[str, str] = {
    AlertCode.BARE_POSITION: "A position has no stop",
    AlertCode.CLOSED_UNPROTECTED: "A position is closed for want of a stop",
    AlertCode.CLOSE_FAILING: "A position cannot be closed",
    AlertCode.TARGET_FAILING: "A target cannot be placed",
    AlertCode.CANCEL_FAILING: "An order cannot be cancelled",
    AlertCode.UNKNOWN_ORDER: "The outcome of an order is unknown",
    AlertCode.LATE_FIND: "An order that was judged absent has shown up",
    AlertCode.UNEXPLAINED_POSITION: "A position differs from the book",
    AlertCode.DELISTED: "A symbol that is held is no longer listed",
    AlertCode.UNREACHABLE: "Accounts cannot be read",
    AlertCode.SWEEP_OVERDUE: "Sweeps are overdue",
    AlertCode.STREAM_SILENT: "Order streams are silent",
    AlertCode.NOT_EXCLUSIVE: "Something else trades an exclusive account",
    AlertCode.MANAGE_ONLY: "Accounts are manage-only",
    AlertCode.HALTED: "Accounts are halted",
    AlertCode.CLOCK_SKEW: "The clock is off",
    AlertCode.UNSAFE_KEY: "A key or its account is unsafe",
    AlertCode.OVERSOLD: "More was sold than a lot held",
    AlertCode.WRONG_ACCOUNT: "Open lots cannot be found under the new key or venue",
    AlertCode.LIQUIDATION_FIRST: "A position would be liquidated before its stop",
    AlertCode.UNREADABLE_RECORD: "A record in Kafka cannot be read",
    AlertCode.TOPIC_REPLACED: "A topic was deleted and made again",
    AlertCode.NO_KEY: "A key or an egress cannot be used",
    AlertCode.INTERNAL_ERROR: "Deciding for an account has failed",
    AlertCode.NOT_CONFIGURED: "An account with open lots is not in the config",
    REFUSED_CONFIG: "A change to the config is refused",
    BANNED: "The venue has told us to stop sending",
    **{code: title_of(service) for code, service in SERVICE_OF.items()},
    NO_KAFKA: "Kafka does not answer",
}


class Cause(NamedTuple):
    code: str
    venue: str = ""

    @property
    def title(self) -> str:
        return TITLES.get(self.code, self.code) + (f" on {self.venue}" if self.venue else "")


class Trouble(NamedTuple):
    cause: Cause
    detail: str
    account: str = ""
    subject: str = ""


class Notification(NamedTuple):
    cause: Cause
    firing: bool
    text: str


@dataclass(slots=True)
class _Incident:
    seen_at: float
    joined_at: float
    members: set[tuple[str, str]] = field(default_factory=set)
    unsent: list[Trouble] = field(default_factory=list)


class Incidents:
    """`told` are the causes that have been paged and not cleared, perhaps by another process."""

    def __init__(self, told: Iterable[Cause], now: float) -> None:
        self.told = set(told)
        self._open = {cause: _Incident(now, now) for cause in self.told}

    def observe(self, troubles: Iterable[Trouble], now: float) -> None:
        by_cause: dict[Cause, list[Trouble]] = {}
        for trouble in troubles:
            by_cause.setdefault(trouble.cause, []).append(trouble)
        for cause, present in by_cause.items():
            incident = self._open.setdefault(cause, _Incident(now, now))
            joined = [trouble for trouble in present if (trouble.account, trouble.subject) not in incident.members]
            if cause not in self.told:
                incident.unsent = present
            elif joined and now >= incident.joined_at + LULL_S:
                incident.unsent = joined
            incident.members = {(trouble.account, trouble.subject) for trouble in present}
            incident.seen_at, incident.joined_at = now, now if joined else incident.joined_at

    def due(self, now: float) -> list[Notification]:
        """Each stays due until it is `delivered`, even if its cause ends meanwhile."""
        pages = []
        for cause, incident in self._open.items():
            if incident.unsent:
                pages.append(Notification(cause, True, _firing(cause, incident.unsent)))
            elif now >= incident.seen_at + CLEAR_AFTER_S:
                pages.append(Notification(cause, False, f"OVER: {cause.title}."))
        return pages

    def delivered(self, page: Notification) -> None:
        if page.firing:
            self.told.add(page.cause)
            self._open[page.cause].unsent = []
        else:
            self.told.discard(page.cause)
            del self._open[page.cause]


def _firing(cause: Cause, troubles: list[Trouble]) -> str:
    first = troubles[0]
    names = sorted({trouble.account for trouble in troubles} - {""})
    more = f" and {len(names) - ACCOUNTS_NAMED} more" if len(names) > ACCOUNTS_NAMED else ""
    about: Mapping[str, str] = {
        "Accounts": ", ".join(names[:ACCOUNTS_NAMED]) + more,
        " ".join(filter(None, [first.account, first.subject])) or "Detail": first.detail,
        "Runbook": cause.code,
    }
    lines = [f"FIRING: {cause.title}.", *(f"{name}: {value}" for name, value in about.items() if value)]
    return "\n".join(" ".join(line.split()) for line in lines)  # A sender's text cannot start a line of its own.
