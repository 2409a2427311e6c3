"""One seed's whole story, in the order in which it happened."""

from onceward_schemas.event import JournalRecord
from onceward_schemas.topics import Topic
from tests.simulation.kafka import values
from tests.simulation.scheduler import EPOCH_MS


def tell_story(sim, verdict):
    lines = [*sim.diary, *_journal(sim), *_venue(sim), *_results(verdict)]
    return [f"{(at - EPOCH_MS) / 1000:8.3f} {text}" for at, text in sorted(lines, key=lambda line: line[0])]


def _journal(sim):
    for record in values(sim.cluster, Topic.EVENTS):
        decoded = JournalRecord.decode(record.value)
        for event in decoded.events or [decoded.mark]:
            fields = event.model_dump(mode="json", exclude_defaults=True, exclude={"terms", "routed"})
            about = event.routed.signal.id if hasattr(event, "routed") else ""
            yield record.timestamp, f"journal e{decoded.epoch} {decoded.account or ''} {event.kind} {about} {fields}"


def _venue(sim):
    for symbol, prices in sim.facts.prices.items():
        yield from ((at, f"PRICE {symbol} {price}") for at, price in prices[1:])
    for account, ledger in sim.venue.ledger().accounts.items():
        for r in ledger.requests:
            if r.method != "GET" or r.fault:
                fate = f"{r.fault or ''} executed={r.executed} {r.status} {r.code or ''}"
                yield r.arrived_ms, f"venue {account} {r.operation} {r.client_id or ''} {fate}"
        for fill in ledger.fills:
            text = f"{fill.side} {fill.quantity} {fill.symbol} {fill.client_id} -> {fill.position.quantity}"
            yield fill.time_ms, f"FILL {account} {text}"


def _results(verdict):
    for (account, signal_id), results in verdict.published.results.items():
        for at, r in results:
            yield at, f"RESULT {account} {signal_id} {r.status} {r.reason} {r.filled} {r.remaining} {r.stop_price}"
