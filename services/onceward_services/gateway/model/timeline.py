"""One signal's story, from the history, with each step laid out in time."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from sqlite3 import Connection
from statistics import median_low
from typing import Any, Literal

from onceward_schemas.message import Part, to_json
from onceward_schemas.routing import Routed
from onceward_services.gateway.model.queries import PAGE_ROWS
from onceward_services.operations.history.stories import StoryReader, letters_of, reached_by, results_of
from onceward_services.operations.views.account import moment
from onceward_services.operations.views.story import Story, Teller
from onceward_services.operations.views.wording import describe_signal

MOST_SKIMMED = 200_000
"""Of the account's records since the signal. A lot that stays open on a busy account can outlast them."""
MOST_BACKGROUND = 500
MOST_BARS = 500

Lane = Literal["sender", "dedup", "placement", "venue", "reconciler"]
ANSWERS = ("ack", "reject", "unknown", "found", "missing", "absent")


class Bar(Part):
    lane: Lane
    kind: str
    text: str
    start: datetime
    end: datetime


def timeline(database: Connection, signal_id: str, account: str | None) -> dict[str, Any] | None:
    """On this account, or on the first that it reached."""
    reached, letters = reached_by(database, signal_id), letters_of(database, signal_id, PAGE_ROWS)
    own = next((each for each in reached if account in (None, each.account)), None)
    if own is None:
        return None
    teller = Teller(signal_id)
    reader = StoryReader(database, teller, own)
    is_whole = own.received is None or (reader.is_copied and reader.read_copies(MOST_BACKGROUND, MOST_SKIMMED))
    stories = teller.stories(results_of(database, signal_id, own.account, MOST_BARS), letters)
    bars = [bar for story in stories for bar in _bars(story, reader.routed if story.account else None)]
    result = stories[0].result if stories else None
    return {
        "signal_id": signal_id,
        "account": own.account,
        "status": own.status,
        "signal": reader.routed and describe_signal(reader.routed.signal),
        # As text, since JavaScript would change the digits of a large integer.
        "result": result and result.model_dump() | {"meta": to_json(result.meta).decode() if result.meta else None},
        "accounts": [{"account": each.account, "status": each.status, "reason": each.reason} for each in reached],
        "spread": _spread(database, signal_id) if len(reached) > 1 else None,
        "bars": [bar.model_dump() for bar in bars[:MOST_BARS]],
        "cut_short": not is_whole or len(bars) > MOST_BARS,
    }


def _spread(database: Connection, signal_id: str) -> dict[str, Any] | None:
    """Of a group's fills. An entry's time is the venue's, and a close's is when the venue's answer came."""
    query = """
        SELECT account, price, coalesce(opened_at, filled_at) FROM signals LEFT JOIN trades USING (signal_id, account)
        WHERE signal_id = ? AND price IS NOT NULL ORDER BY 3
    """
    found = database.execute(query, [signal_id])
    fills = [{"account": account, "price": Decimal(price), "at": moment(at)} for account, price, at in found]
    if not fills:
        return None
    prices = sorted(fill["price"] for fill in fills)
    return {
        "fills": fills,
        "lowest": prices[0],
        "median": median_low(prices),
        "highest": prices[-1],
        "percent": round((prices[-1] - prices[0]) * 100 / prices[0], 4),
    }


def _bars(story: Story, routed: Routed | None) -> Iterator[Bar]:
    """A step that answers an order spans the wait for it. An order in doubt is the reconciler's to find."""
    previous = arrived = moment(routed.appended_at) if routed else None
    if routed and arrived:
        text = f"Published, at offset {routed.offset} of partition {routed.partition} of the signals topic."
        created = min(moment(routed.signal.created_at), arrived)
        yield Bar(lane="sender", kind="published", text=text, start=created, end=arrived)
    heard: dict[str | None, datetime] = {}
    doubted: set[str | None] = set()
    for step in story.steps:
        lane: Lane = "placement" if routed else "dedup"
        start = None
        if step.kind == "received":
            lane, start, arrived = "dedup", arrived, None
        elif step.kind in ANSWERS:
            lane, start = "reconciler" if step.client_id in doubted else "venue", heard.get(step.client_id, previous)
        if step.kind == "unknown":
            doubted.add(step.client_id)
        elif step.kind in ("ack", "found") and step.client_id in doubted:
            doubted.remove(step.client_id)
        previous = heard[step.client_id] = step.at
        # The sender, the broker and the venue each have a clock.
        yield Bar(lane=lane, kind=step.kind, text=step.text, start=min(start or step.at, step.at), end=step.at)
