"""How quick history is with 1,000 accounts and a million finished signals: `python -m tests.bench.dashboard`.

One signal is traded to its end on real services. Its rows in the index are copied under other names, over a year. The
commands and the pages are then timed as users call them, from the start of the process or the request.
"""

import asyncio
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil

from onceward_infra.kafka.log import KafkaLog
from onceward_infra.log import Record
from onceward_schemas.message import DAY_MS
from onceward_schemas.topics import Topic
from onceward_services.client import Client
from onceward_services.gateway.presence import find_gateway
from onceward_services.operations.history.file import FILE, connect, home_of
from onceward_services.operations.history.index import History
from onceward_services.operations.views.reading import now_ms
from tests.bench.stack import own_broker, running

ACCOUNTS = 1_000
SIGNALS = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
TAKEN = 1_000
RUNS = 5

NUMBERS = """
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :signals),
copies AS (
    SELECT n, printf('alpha-%07d', n) AS name, printf('a%03d', n % :accounts) AS owner,
        :now - :year + n * (:year / :signals) AS time, 'S' || (n % 47) AS market
    FROM numbers
)
"""
COPIES = [
    """INSERT INTO signals (signal_id, account, at, action, side, symbol, symbol_key, status, version, changed_at)
    SELECT name, owner, time, 'open', 'long', market, market, iif(n % 9973, 'closed', 'rejected'), 1, time
    FROM copies""",
    "INSERT INTO clues SELECT printf('%032x', n), name, owner FROM copies",
    "INSERT INTO clues SELECT printf('ow%030x', n), name, owner FROM copies",
    "INSERT INTO results SELECT NULL, name, owner, :result FROM copies",
    "INSERT INTO journal SELECT owner, -n, time, :record FROM copies",
    """INSERT INTO trades SELECT NULL, name, owner, time, 'strategy-' || (n % 7), market, time, time, 'USDT', 1,
    (n * 7919 % 2001 - 990) * 1000000, 3000000, n % 5 * 0.01, :trade FROM copies""",
    """INSERT INTO funding SELECT name, owner, -n, 'strategy-' || (n % 7), market, time, 'USDT', -30000
    FROM copies WHERE n % 10 = 0""",
]


async def trade_one(stack):
    async with Client.from_config(stack.settings) as client, KafkaLog(stack.settings) as log:
        where = {"account": "main", "symbol": "BTCUSDT", "side": "long"}
        sent = await client.publish(id="seed-signal", amount="0.05", stop_loss="2%", **where)
        await sent.result()
        await client.publish(id="seed-close", action="close", **where)
        await sent.result(lambda result: result.pnl is not None)
        partition = stack.settings.partition_of("main")
        topics = {}
        for topic in (Topic.EVENTS, Topic.RESULTS):
            batches = log.read(topic, partition, *await log.bounds(topic, partition))
            topics[topic] = [record async for batch in batches for record in batch]
        return topics


def fill(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("PRAGMA cache_size = -1000000; PRAGMA synchronous = OFF;")
        samples = {
            name: database.execute(f"SELECT value FROM {table} ORDER BY rowid DESC").fetchone()[0]
            for name, table in {"result": "results", "record": "journal", "trade": "trades"}.items()
        }
        given = samples | {"signals": SIGNALS, "accounts": ACCOUNTS, "now": now_ms(), "year": 365 * DAY_MS}
        for statement in COPIES:
            database.execute(NUMBERS + statement, given)


def take_copies(path, topics):
    """Through the real writer, each life on an account of its own."""
    with closing(connect(path, "bench")) as database:
        history, began = History(database), time.process_time()
        for topic, records in topics.items():
            own = [record.value for record in records if b'"account":"main"' in record.value]
            values = [value.replace(b'"main"', b'"live-%d"' % n) for n in range(TAKEN) for value in own]
            copies = [Record(offset, value) for offset, value in enumerate(values)]
            for start in range(0, len(copies), 400):
                history.take(topic, 0, copies[start : start + 400])
        seconds = time.process_time() - began
        assert database.execute("SELECT count(pnl) FROM trades").fetchone() == (TAKEN,)
    size = path.stat().st_size / TAKEN / 1000
    print(f"Building the index: {TAKEN / seconds:,.0f} lots a second with their closes, and {size:.0f} kB for each")


def measure(title, work):
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        size = len(work())
        times.append(time.perf_counter() - began)
    print(f"{title:<62} {statistics.median(times) * 1000:6.0f} ms {size / 1000:6.0f} kB", flush=True)


def command(stack, *arguments):
    return [sys.executable, "-m", "onceward_services.cli", *arguments, "--config", str(stack.config)]


def measure_commands(stack, note):
    month = f"{datetime.now(UTC) - timedelta(days=30):%Y-%m-%dZ}"
    for arguments in (
        ("explain", "seed-signal"),
        ("trades", "--account", "a777", "--since", month),
        ("pnl", "--by", "strategy", "--since", month),
    ):
        title = f"{' '.join(arguments)}, {note}".replace(month, "A-MONTH-AGO")
        measure(title, lambda arguments=arguments: subprocess.check_output(command(stack, *arguments), env=stack.env))


def measure_pages(address):
    for path in (
        "trades",
        "trades?period=month",
        "trades?by=strategy",
        "trades?account=a777",
        "trades?strategy=strategy-3",
        "signal?id=seed-signal",
        "signals",
        "signals?q=alpha",
        "signals?q=alpha-000",
        f"signals?q={777:032x}",
        "signals?account=a777",
        "signals?symbol=S7&status=rejected",
    ):
        measure(f"/api/{path}"[:60], lambda path=path: urlopen(f"{address}/api/{path}").read())


def measure_exports(stack, address):
    began = time.perf_counter()
    process = subprocess.Popen(command(stack, "trades", "--csv"), env=stack.env, stdout=subprocess.PIPE)
    export("trades --csv", process.stdout, [psutil.Process(process.pid)], began)
    assert process.wait() == 0
    gateway = psutil.Process(stack.running("gateway")[0].pid)
    export("/api/trades.csv", urlopen(f"{address}/api/trades.csv"), [gateway, *gateway.children()], time.perf_counter())


def export(title, stream, processes, began):
    lines, sizes = 0, []
    while piece := stream.read(2**20):
        lines += piece.count(b"\n")
        if lines < SIGNALS * 0.98:  # The command may have ended by the time its last piece is read.
            sizes.append(sum(process.memory_info().rss for process in processes) / 2**20)
    took = time.perf_counter() - began
    print(f"{title}: {lines - 1:,} rows in {took:.0f} s, with {sizes[0]:.0f} MiB at first and {max(sizes):.0f} at most")


async def run(broker):
    async with running(broker, {"main": {}}, partitions=12) as (stack, _):
        topics = await trade_one(stack)
        take_copies(stack.folder / "copies", topics)
        subprocess.check_output(command(stack, "explain", "seed-signal"), env=stack.env)
        fill(home_of(stack.settings) / "0" / FILE)
        measure_commands(stack, "no gateway")
        await stack.start("gateway")
        address = find_gateway(stack.settings)
        while not is_ready(address):
            await asyncio.sleep(0.2)
        measure_commands(stack, "a gateway")
        measure_pages(address)
        measure_exports(stack, address)


def is_ready(address):
    with suppress(HTTPError):
        return bool(urlopen(f"{address}/api/overview").read())
    return False


if __name__ == "__main__":
    with own_broker() as broker:
        asyncio.run(run(broker))
