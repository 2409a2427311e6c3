"""Faust as shipped fails this. `onceward_streams.overrides` is the cure."""

import itertools
import signal as signals
import threading
import time
from contextlib import contextmanager

from confluent_kafka.admin import AdminClient

from tests.streams.rig import ACCOUNTS, PARTITIONS, Rig, signal, wait_for

BACKLOG = 1000
PER_SECOND = 100


def publish(rig, sent):
    n = len(sent)
    value = signal(f"s{n}", account=ACCOUNTS[n % len(ACCOUNTS)], symbol=f"COIN{n // 40}USDT")
    rig.producer.produce(rig.topic("signals"), value, partition=n // 3 % PARTITIONS)
    sent.append(f"s{n}")


@contextmanager
def steady_load(rig, sent):
    def run():
        start = time.monotonic()
        for tick in itertools.count():
            if done.wait(start + tick / PER_SECOND - time.monotonic()):
                return
            publish(rig, sent)

    done = threading.Event()
    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        rig.publish()


def test_twenty_rebalances_under_load_lose_no_signal(broker, tmp_path):
    with Rig(broker, tmp_path, session_timeout_s=2) as rig:
        admin, group, sent = AdminClient(rig.client), rig.topic("dedup"), []

        def settle(members):
            def is_stable():
                found = admin.describe_consumer_groups([group])[group].result()
                return found.state.name == "STABLE" and len(found.members) == members

            wait_for(is_stable, f"a group of {members}")
            time.sleep(0.2)  # lets records flow between two rebalances; nothing depends on how many

        for _ in range(BACKLOG):
            publish(rig, sent)
        rig.publish()
        with steady_load(rig, sent):
            old = rig.start().ready()
            for fate in ["stop", "kill", "stop", "pause", "stop", "kill", "stop", "pause"]:
                new = rig.start().ready()
                settle(2)
                if fate == "pause":  # It is thrown out, wakes with a stale assignment, and joins again.
                    old.process.send_signal(signals.SIGSTOP)
                    settle(1)
                    old.process.send_signal(signals.SIGCONT)
                    settle(2)
                old.kill() if fate == "kill" else old.stop()
                settle(1)
                old = new
        wait_for(lambda: set(rig.ordered()) == set(sent), lambda: sorted(set(sent) - set(rig.ordered())))
        assert not any("out of turn" in worker.stderr.read_text() for worker in rig.workers)


def test_a_dedup_takes_nothing_while_one_of_another_release_runs(broker, tmp_path):
    with Rig(broker, tmp_path) as rig:
        older = rig.start(first="from onceward_streams import overrides; overrides.KEYED_FORMAT = 1").ready()
        newer = rig.start()
        wait_for(lambda: "another release" in newer.stderr.read_text() or newer.stdout.read_text(), "a refusal")
        assert not newer.stdout.read_text()
        older.stop()
        rig.publish(signal("meanwhile"))
        newer.ready()
        rig.order("meanwhile")
