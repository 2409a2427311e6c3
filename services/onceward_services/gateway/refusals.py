"""The signals that this gateway has refused lately. They never reach Kafka, so nothing else knows of them."""

import time
from typing import Any

from onceward_infra import metrics

SHOWN_FOR_S = 3_600


class Refusals:
    """One row for each source and reason, both of which come from short lists."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str | None, str], tuple[float, int, str]] = {}

    def add(self, source: str | None, reason: str, detail: str) -> None:
        metrics.GATEWAY_REFUSALS.add(1, {"reason": reason})
        _, count, _ = self._recent().get((source, reason), (0, 0, ""))
        self._rows[source, reason] = time.monotonic(), count + 1, detail

    def view(self) -> dict[str, Any]:
        """For the dashboard's overview, with the newest detail of each."""
        rows = [
            {"source": source, "reason": reason, "count": count, "detail": detail}
            for (source, reason), (_, count, detail) in self._recent().items()
        ]
        return {"rows": rows, "total": len(rows)}

    def _recent(self) -> dict[tuple[str | None, str], tuple[float, int, str]]:
        return {key: row for key, row in self._rows.items() if time.monotonic() < row[0] + SHOWN_FOR_S}
