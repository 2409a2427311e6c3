"""The bans in force, whichever instance was told of them."""

from collections.abc import Iterator
from operator import attrgetter

from onceward_schemas.control import Ban
from onceward_schemas.message import Millis
from onceward_services.book.model.state import STEP_MS


class Bans:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, str | None, str | None, str | None], Ban] = {}
        self._unchecked: set[str] = set()  # The endpoints with a ban that `begin_by` has not seen.

    def __iter__(self) -> Iterator[Ban]:
        """Those that stop all requests. One on a route holds no order."""
        return (ban for ban in self._latest.values() if ban.route is None)

    def add(self, ban: Ban, *, by_ms: int = 0) -> bool:
        """Whether it goes on for over `by_ms` longer than was known. A shorter ban never replaces a longer."""
        scope = (ban.endpoint, ban.egress, ban.account, ban.route)
        known = self._latest[scope].until if scope in self._latest else 0
        if ban.until > known:
            self._latest[scope] = ban
            self._unchecked.add(ban.endpoint)
        return ban.until > known + by_ms

    def shift(self, endpoint: str, by_ms: int) -> None:
        """The venue's clock has stepped, which makes no ban longer or shorter."""
        self._latest |= {scope: _shifted(ban, by_ms) for scope, ban in self._latest.items() if ban.endpoint == endpoint}

    def begin_by(self, endpoint: str, now: Millis) -> None:
        """A ban that has yet to begin was stamped before the venue's clock stepped back. It runs from now."""
        if endpoint in self._unchecked:
            self._unchecked.remove(endpoint)
            early = {
                s: ban for s, ban in self._latest.items() if ban.endpoint == endpoint and ban.since > now + STEP_MS
            }
            self._latest |= {scope: _shifted(ban, now - ban.since) for scope, ban in early.items()}

    def on(self, endpoint: str, egress: str, account: str, route: str | None = None) -> Ban | None:
        """The ban that stops this account for longest, past or present: one on its address, or one on its key.

        With `route`, the bans on that route count too.
        """
        scopes = [(endpoint, egress, None, None), (endpoint, None, account, None)]
        routed = [(endpoint, egress, None, route), (endpoint, None, account, route)] if route else []
        return max(filter(None, map(self._latest.get, [*scopes, *routed])), key=attrgetter("until"), default=None)

    def until(self, endpoint: str, egress: str, account: str, route: str | None = None) -> Millis:
        return ban.until if self._latest and (ban := self.on(endpoint, egress, account, route)) else 0


def _shifted(ban: Ban, by_ms: int) -> Ban:
    return ban.model_copy(update={"since": ban.since + by_ms, "until": ban.until + by_ms})
