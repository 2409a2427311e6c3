"""How quick the dashboard is with 1,000 accounts and a million signals: `python -m tests.bench.dashboard`.

One signal is traded on real services. Its rows, and its account's book, are then copied under other names.
"""

import asyncio
import json
import statistics
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from onceward_infra.kafka.log import KafkaLog
from onceward_infra.log import Record
from onceward_schemas.message import to_json
from onceward_schemas.topics import Topic
from onceward_services.client import Client
from onceward_services.gateway.model import overview, queries
from onceward_services.gateway.model.history import History, connect
from onceward_services.gateway.model.timeline import timeline
from onceward_services.journal import checkpoints
from onceward_services.journal.control import ControlFeed
from onceward_services.operations.views.reading import now_ms
from onceward_services.operations.views.signs import Signs
from onceward_services.operations.views.status import status_view
from tests.bench.stack import own_broker, running

ACCOUNTS = 1_000
SIGNALS = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
TAKEN = 1_000
RUNS = 5

ROWS = """
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :signals)
INSERT INTO signals
SELECT n, printf('alpha-%07d', n), printf('a%03d', n % :accounts), :at - :signals + n, 'open', 'long', 'BTCUSDT',
    'S' || (n % 47), NULL, iif(n % 9973, 'closed', 'rejected'), 1, n, printf('%032x', n), printf('ow%030x', n)
FROM numbers;
"""


async def trade_one(broker):
    async with (
        running(broker, {"main": {}}, partitions=1) as (stack, _),
        Client.from_config(stack.settings) as client,
        KafkaLog(stack.settings) as log,
    ):
        entry = {"symbol": "BTCUSDT", "side": "long", "amount": "0.05", "stop_loss": "2%"}
        await (await client.publish(id="seed-signal", account="main", **entry)).result()
        topics = {}
        for topic in (Topic.EVENTS, Topic.RESULTS):
            batches = log.read(topic, 0, *await log.bounds(topic, 0))
            topics[topic] = [record async for batch in batches for record in batch]
        return stack.settings, topics, await checkpoints.load(log, 0)


def fill(database, result):
    with database:
        database.execute(ROWS, {"signals": SIGNALS, "accounts": ACCOUNTS, "at": now_ms()})
        database.execute("INSERT INTO results SELECT id, signal_id, account, ? FROM signals", [result])


def take_copies(database, topics, client_id):
    """Through the real writer, and all on one account: the first has the others' records to skim."""
    history, count, began = History(database), 0, time.process_time()
    for topic, records in topics.items():
        wanted = [record.value for record in records if b'"account":"main"' in record.value]
        values = [
            value.replace(b"seed-signal", b"live-%d" % n).replace(client_id, b"%dx" % n + client_id)
            for n in range(TAKEN)
            for value in wanted
        ]
        copies = [Record(1_000 + offset, value) for offset, value in enumerate(values)]
        for start in range(0, len(copies), 400):
            history.take(topic, 0, copies[start : start + 400])
        count += len(copies)
    seconds = time.process_time() - began
    print(f"Taking {TAKEN:,} more signals: {TAKEN / seconds:,.0f} signals and {count / seconds:,.0f} records a second")


def measure(title, work):
    times = []
    for _ in range(RUNS):
        began = time.process_time()
        size = len(to_json(work()))
        times.append(time.process_time() - began)
    print(f"{title:<50} {statistics.median(times) * 1000:7.1f} ms of CPU {size / 1000:6.0f} kB")


def measure_history(database):
    def search(*given, before=None, **named):
        return lambda: queries.signals(database, queries.SignalQuery(*given, **named), before)._asdict()

    measure("Newest signals", search())
    measure("The oldest page", search(before=60))
    measure("By id", search("alpha-0000777"))
    measure("By trace id", search(f"{777:032x}"))
    measure("By a prefix of every id", search("alpha"))
    measure("By a prefix of the oldest 10,000", search("alpha-000"))
    measure("By account", search(account="a777"))
    measure("By a rare status", search(status="rejected"))
    measure("By symbol and a rare status", search(symbol="S7", status="rejected"))
    measure("By a prefix of the oldest, and a common status", search("alpha-000", status="closed"))
    measure(f"A timeline with {TAKEN:,} later signals on its account", lambda: timeline(database, "live-0", None))


def measure_books(settings, fold):
    names = [f"a{number:03}" for number in range(ACCOUNTS)]
    accounts = {name: settings.accounts["main"].model_copy(update={"name": name}) for name in names}
    settings = settings.model_copy(update={"accounts": accounts})
    fold.books = {name: replace(fold.books["main"], account=name) for name in names}

    def front_page():
        status = status_view(settings, {0: fold}, ControlFeed(log=None), Signs(0, {}), fold.heard_at)
        return overview.overview(status) | {"positions": overview.positions(status, "", 0)}

    assert front_page()["lots"] == ACCOUNTS
    measure(f"The overview of {ACCOUNTS:,} accounts with a lot each", front_page)


def main():
    with TemporaryDirectory() as folder:
        with own_broker() as broker:
            settings, topics, fold = asyncio.run(trade_one(broker))
        result = topics[Topic.RESULTS][-1].value
        with closing(connect(Path(folder) / "history.sqlite3", "bench")) as database:
            fill(database, result)
            pages = database.execute("PRAGMA page_count").fetchone()[0]
            take_copies(database, topics, json.loads(result)["client_order_id"].encode())
            grown = database.execute("PRAGMA page_count").fetchone()[0] - pages
            print(f"{grown * 4096 / TAKEN / 1000:.1f} kB on disk for each of those, beside {SIGNALS:,} generated rows")
            measure_history(database)
        measure_books(settings, fold)


if __name__ == "__main__":
    main()
