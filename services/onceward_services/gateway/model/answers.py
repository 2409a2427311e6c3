"""What became of a signal that a source has sent. It sees no other's, even under the same id."""

from sqlite3 import Connection
from typing import Any

import orjson

from onceward_infra.settings import Settings
from onceward_streams.intake import allowed_to

_ROWS = """
SELECT account, source, digest, (SELECT value FROM results WHERE results.id = result)
FROM signals WHERE signal_id = ? ORDER BY account
"""


def answers_for(database: Connection, settings: Settings, source: str, signal_id: str) -> dict[str, Any] | None:
    """None unless this source sent it."""
    query = "SELECT place, digest FROM sent WHERE source = ? AND signal_id = ?"
    sent = dict(database.execute(query, (source, signal_id)))
    rows = database.execute(_ROWS, [signal_id]).fetchall()
    # The same signal may have come by another way first. The source's was then a repost, and has that result.
    same = [account for account, _, digest, _ in rows if digest in sent.values() and account in settings.accounts]
    shared = set(allowed_to(settings, source, same))
    own = [result for account, sender, _, result in rows if sender == source or account in shared]
    if not (sent or own):
        return None
    letters = database.execute("SELECT place, value FROM dead_letters WHERE signal_id = ?", [signal_id])
    return {
        "results": [orjson.Fragment(result) for result in own if result],
        "dead_letters": [orjson.Fragment(value) for place, value in letters if place in sent],
    }
