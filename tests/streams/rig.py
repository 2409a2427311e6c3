"""Real dedup processes on a real broker, fed and read by another Kafka client than theirs."""

import asyncio
import json
import subprocess
import sys
import time
import uuid
from collections import defaultdict

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.settings import Account, Kafka, Settings
from onceward_schemas.policy import Policy

ACCOUNTS = ["main", *(f"follower-{n}" for n in range(7))]
PARTITIONS = 12  # With 4, Faust seeks too quickly to lose its race, and the rebalance test passes without the cure.
MAIN = """
import sys
from onceward_infra.settings import Settings
from onceward_streams.service import run_dedup
run_dedup(Settings.model_validate_json(sys.argv[1]), lambda: print("ready", flush=True))
"""


def signal(id, **changes):
    """On a symbol of its own, unless one is given."""
    fields = {
        "id": id,
        "created_at": time.time(),
        "account": "main",
        "symbol": f"{id}/USDT",
        "side": "buy",
        "amount": 1,
    }
    return json.dumps(fields | changes).encode()


def wait_for(condition, what, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.02)
    return found


class Worker:
    def __init__(self, settings, stem, first):
        self.stdout, self.stderr = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self.stdout.open("w") as out, self.stderr.open("w") as err:
            command = [sys.executable, "-c", first + MAIN, settings.model_dump_json()]
            self.process = subprocess.Popen(command, stdout=out, stderr=err, cwd=stem.parent)

    def ready(self):
        wait_for(lambda: self.stdout.read_text() or self.process.poll() is not None, self.stderr.read_text)
        assert self.stdout.read_text() == "ready\n", self.stderr.read_text()
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.stderr.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return [json.loads(line) for line in self.stderr.read_text().split("\n")[:-1]]


class Rig:
    def __init__(self, broker, folder, session_timeout_s=6, window_s=30):
        self.prefix = f"t{uuid.uuid4().hex[:8]}"
        self.client = {"bootstrap.servers": broker.address, "log_level": 0}
        policy = Policy(dedup_window_s=window_s)
        self.settings = Settings(
            kafka=Kafka(
                bootstrap_servers=broker.address,
                topic_prefix=self.prefix,
                partitions=PARTITIONS,
                session_timeout_s=session_timeout_s,
            ),
            accounts={name: Account(name=name, venue="paper", groups=("all",), policy=policy) for name in ACCOUNTS},
        )
        asyncio.run(ensure_topics(self.settings))
        self.workers = []
        self.producer = Producer(self.client | {"enable.idempotence": True})
        self._folder = folder
        self._seen = defaultdict(list)
        self._reader = Consumer(self.client | {"group.id": f"{self.prefix}.dedup", "enable.auto.commit": False})
        counts = {"orders": PARTITIONS, "results": PARTITIONS, "dead-letters": 1}
        self._reader.assign(
            [TopicPartition(self.topic(name), n, OFFSET_BEGINNING) for name in counts for n in range(counts[name])]
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
        self._reader.close()

    def topic(self, name):
        return f"{self.prefix}.{name}"

    def start(self, first=""):
        """`first` is a line of Python that the process begins with."""
        self.workers.append(Worker(self.settings, self._folder / f"dedup-{len(self.workers)}", first))
        return self.workers[-1]

    def publish(self, *values, topic="signals", **options):
        for value in values:
            self.producer.produce(self.topic(topic), value, **options)
        assert self.producer.flush(120) == 0

    def records(self, name):
        for record in self._reader.consume(10_000, timeout=0):
            if not record.error():
                where = {
                    "_partition": record.partition(),
                    "_key": record.key(),
                    "_headers": dict(record.headers() or ()),
                }
                self._seen[record.topic()].append(json.loads(record.value()) | where)
        return self._seen[self.topic(name)]

    def find(self, name, matches):
        return wait_for(lambda: next(filter(matches, self.records(name)), None), f"a record on {name}")

    def order(self, id):
        return self.find("orders", lambda order: order["routed"]["signal"]["id"] == id)

    def accounts_ordered(self, id):
        orders = [order for order in self.records("orders") if order["routed"]["signal"]["id"] == id]
        return sorted(name for order in orders for name in (order["routed"]["account"], *order.get("also", ())))

    def ordered(self):
        return [order["routed"]["signal"]["id"] for order in self.records("orders")]

    def committed(self, name, partition):
        return self._reader.committed([TopicPartition(self.topic(name), partition)], timeout=60)[0].offset

    def end(self, name, partition):
        return self._reader.get_watermark_offsets(TopicPartition(self.topic(name), partition), timeout=60)[1]
