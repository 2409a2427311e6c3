"""Which services have been silent for too long.

By this process's clock, so that neither a skewed one nor a night's shutdown looks like silence. Every pager listens,
so one that takes over from a dead speaker does not have to start counting.
"""

from collections.abc import Container, Mapping

from onceward_infra.kafka.pulses import Post
from onceward_infra.settings import Settings
from onceward_schemas.message import Millis
from onceward_services.operations.views.signs import posts


class Silence:
    def __init__(self, settings: Settings, limit_s: float) -> None:
        self._settings, self._limit_s = settings, limit_s
        self._pulses: Mapping[Post, Millis] = {}
        self._changed_at: dict[Post, float] = {}
        self._listening_since: float | None = None

    def start_again(self) -> None:
        """No service could be heard while Kafka was down."""
        self._changed_at, self._listening_since = {}, None

    def hear(self, pulses: Mapping[Post, Millis], now: float) -> None:
        if self._listening_since is None:
            self._listening_since = now
        else:
            self._changed_at |= {post: now for post, at in pulses.items() if at != self._pulses.get(post)}
        self._pulses = pulses

    def down(self, now: float, were_down: Container[str] = ()) -> set[str]:
        """A service that was paged as down stays so until it has been heard."""

        def is_silent(post: Post) -> bool:
            if post[0] in were_down and post not in self._changed_at:
                return True
            heard_at = self._changed_at.get(post, self._listening_since)
            return heard_at is not None and now >= heard_at + self._limit_s

        return {post[0] for post in posts(self._settings, self._pulses) if is_silent(post)}
