import itertools
import math

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from onceward_infra.broker import Broker
from onceward_infra.kafka.clients import connection
from onceward_infra.ports import free_port
from onceward_schemas.routing import Keyed, Release
from tests.streams.rig import ACCOUNTS, PARTITIONS, Rig, signal, wait_for

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture(scope="module")
def rig(broker, tmp_path_factory):
    with Rig(broker, tmp_path_factory.mktemp("dedup")) as rig:
        rig.start().ready()
        yield rig
        assert [line for line in rig.workers[0].log() if line["level"] == "error"] == []


def test_a_keyless_signal_reaches_its_accounts_partition_in_the_senders_trace(rig):
    rig.publish(signal("traced"), headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})
    order = rig.order("traced")
    assert (order["_partition"], order["_key"]) == (rig.settings.partition_of("main"), b"main")
    assert "duplicate_of" not in order
    _, trace, parent, _ = order["_headers"]["traceparent"].decode().split("-")
    assert trace == TRACE
    assert parent != "00f067aa0ba902b7"
    assert {line["trace_id"] for line in rig.workers[0].log() if line.get("signal_id") == "traced"} == {TRACE}


def test_a_group_gets_an_order_for_each_account(rig):
    rig.publish(signal("grouped", account=None, group="ALL", meta={"pad": "x" * 60_000}))
    wait_for(lambda: len(rig.accounts_ordered("grouped")) >= len(ACCOUNTS), "every account's order")
    assert rig.accounts_ordered("grouped") == sorted(ACCOUNTS)


UNUSABLE = {
    "garbage": (b"\x00\xffbuy", "not_json", "UTF-8"),
    "tombstone": (None, "empty", "tombstone"),
    "type": (signal("type", amount=[1]), "bad_value", "amount"),
    "nan": (signal("nan", amount=math.nan), "bad_value", "NaN"),
    "negative": (signal("negative", amount=-1), "bad_value", "above zero"),
    "field": (signal("field", stoploss=1, token="hunter2"), "unknown_field", "stop_loss"),
    "account": (signal("account", account="nobody"), "unknown_account", "nobody"),
    "oversized": (signal("oversized", meta={"pad": "x" * 900_000}), "too_large", "64 KiB"),
    "nested": (b"[" * 60_000, "bad_value", "nested"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_record_gets_its_dead_letter_and_the_next_passes(rig, name):
    value, reason, cause = UNUSABLE[name]
    rig.publish(value, signal(f"after-{name}"), partition=1)
    offset = rig.order(f"after-{name}")["routed"]["offset"] - 1
    letter = rig.find("dead-letters", lambda letter: (letter["partition"], letter["offset"]) == (1, offset))
    assert letter["reason"] == reason
    assert cause in letter["detail"]
    assert "hunter2" not in letter["payload"]
    assert name not in rig.ordered()
    if name in ("type", "nan", "negative", "field", "account"):
        result = rig.find("results", lambda result: result["signal_id"] == name)
        assert (result["status"], result["version"], result["reason"]) == ("invalid", 0, reason)


def test_odd_keys_and_headers_do_not_hold_a_signal_up(rig):
    rig.publish(signal("odd-1"), key=b"\xff", headers=[("traceparent", b"\xff"), ("empty", None)], partition=2)
    assert rig.order("odd-1")


@pytest.mark.parametrize("codec", range(5), ids=["plain", "gzip", "snappy", "lz4", "zstd"])
async def test_a_header_name_in_latin_1_does_not_hold_a_signal_up(rig, codec):
    class Latin1(str):
        def encode(self, _):
            return super().encode("latin-1")

    async with AIOKafkaProducer(**connection(rig.settings)) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, codec, False, -1, -1, -1, 2**16)  # encodes names through str
        value = signal(f"latin-{codec}", meta={"compressible": "x" * 1000})
        batch.append(timestamp=None, key=None, value=value, headers=[(Latin1("café"), b"")])
        await (await producer.send_batch(batch, rig.topic("signals"), partition=2))
    assert rig.order(f"latin-{codec}")


def test_garbage_on_keyed_does_not_hold_a_signal_up(rig):
    rig.publish(b"not ours", None, topic="keyed", partition=rig.settings.partition_of("main"))
    rig.publish(signal("after-keyed"))
    rig.order("after-keyed")
    assert "keyed" in rig.find("dead-letters", lambda letter: letter["payload"] == "not ours")["detail"]


def test_an_aborted_signal_is_not_forwarded_and_offsets_move_past_it(rig):
    producer = Producer(rig.client | {"transactional.id": rig.prefix})
    producer.init_transactions(60)
    for id in ("committed-1", "aborted", "committed-2"):
        producer.begin_transaction()
        producer.produce(rig.topic("signals"), signal(id), partition=3)
        producer.flush(60)
        producer.abort_transaction(60) if id == "aborted" else producer.commit_transaction(60)
    last = rig.order("committed-2")["routed"]["offset"]
    assert "committed-1" in rig.ordered()
    assert "aborted" not in rig.ordered()
    wait_for(lambda: rig.committed("signals", 3) > last, "the commit")


def test_a_repeat_is_a_duplicate_until_the_first_is_released(rig):
    rig.publish(signal("first", symbol="BTC/USDT:USDT"), signal("repeat", symbol="BINANCE:BTCUSDT.P"), partition=0)
    assert rig.order("repeat")["duplicate_of"] == "first"
    release = Keyed(item=Release(account="main", symbol_key="BTCUSDT", side="long", signal_id="first"))
    rig.publish(release.encode(), topic="keyed", partition=rig.settings.partition_of("main"))
    rig.publish(signal("resend", symbol="btcusdt"))
    assert "duplicate_of" not in rig.order("resend")


def test_a_signal_on_its_accounts_partition_skips_keyed_but_overtakes_nothing(broker, tmp_path):
    with Rig(broker, tmp_path) as rig:
        partition = rig.settings.partition_of("main")
        rig.publish(signal("elsewhere"), partition=(partition + 1) % PARTITIONS)
        rig.start().ready()
        rig.order("elsewhere")
        rig.publish(signal("alone"), partition=partition)
        rig.order("alone")
        assert rig.end("keyed", partition) == 1

        mixed = {f"m{n}": {"account": None, "group": "all"} if n % 3 == 1 else {} for n in range(60)}
        rig.publish(*(signal(id, **whom) for id, whom in mixed.items()), partition=partition)

        def mains():
            return [order["routed"]["signal"]["id"] for order in rig.records("orders") if order["_key"] == b"main"][2:]

        wait_for(lambda: len(mains()) == len(mixed), "every order")
        assert mains() == [*mixed]


def test_a_member_that_has_never_led_the_group_skips_keyed_too(broker, tmp_path):
    with Rig(broker, tmp_path) as rig:
        rig.start().ready()
        follower, numbers = rig.start().ready(), itertools.count()

        def follower_skips_it():
            id, account = f"s{(number := next(numbers))}", ACCOUNTS[number % len(ACCOUNTS)]
            before = rig.end("keyed", partition := rig.settings.partition_of(account))
            rig.publish(signal(id, account=account), partition=partition)
            rig.order(id)
            return rig.end("keyed", partition) == before and id in [line.get("signal_id") for line in follower.log()]

        wait_for(follower_skips_it, "a signal that skips keyed", timeout_s=60)


def test_a_clean_stop_repeats_nothing_and_the_next_process_knows_the_window(broker, tmp_path):
    with Rig(broker, tmp_path, window_s=3600) as rig:
        first = rig.start().ready()
        rig.publish(signal("before", symbol="BTCUSDT"))
        rig.order("before")
        first.stop()
        assert first.stdout.read_text() == "ready\n"
        assert {line["level"] for line in first.log()} == {"info"}
        rig.publish(signal("after", symbol="BTCUSDT"))
        rig.start()
        assert rig.order("after")["duplicate_of"] == "before"
        assert rig.ordered() == ["before", "after"]


def test_it_outlasts_kafka_and_stops_without_it(tmp_path):
    with Broker(free_port(), tmp_path / "broker") as own, Rig(own, tmp_path) as rig:
        worker = rig.start().ready()
        ids = [f"s{n}" for n in range(500)]
        rig.publish(*map(signal, ids))
        own.kill()
        own.start()
        rig.publish(signal("later"))
        wait_for(lambda: set(rig.ordered()) == {*ids, "later"}, worker.stderr.read_text)
        own.kill()
        worker.stop()
        assert worker.stdout.read_text() == "ready\n"
        assert worker.log()  # every line is still JSON


def test_a_failed_delivery_is_not_acked_and_the_app_starts_again(broker, tmp_path):
    with Rig(broker, tmp_path) as rig:
        admin = AdminClient(rig.client)

        def limit_orders_to(size):
            entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
            resource = ConfigResource("topic", rig.topic("orders"), incremental_configs=[entry])
            admin.incremental_alter_configs([resource])[resource].result()

        limit_orders_to(100)
        worker = rig.start().ready()
        rig.publish(signal("refused"), signal("behind"))
        wait_for(lambda: worker.stderr.read_text().count("starts again") >= 2, worker.stderr.read_text)
        limit_orders_to(2**20)
        assert "duplicate_of" not in rig.order("refused") | rig.order("behind")
        worker.stop()
        assert worker.stdout.read_text() == "ready\n"
        assert any("MessageSizeTooLarge" in line.get("exception", "") for line in worker.log())


def test_signals_deleted_before_they_were_read_get_a_refusal(broker, tmp_path):
    with Rig(broker, tmp_path) as rig:
        worker = rig.start().ready()
        rig.publish(signal("read"), partition=0)
        rig.order("read")
        worker.stop()
        rig.publish(signal("deleted"), partition=0)
        admin = AdminClient(rig.client)
        for deletion in admin.delete_records([TopicPartition(rig.topic("signals"), 0, 2)]).values():
            deletion.result()
        worker = rig.start()
        assert worker.process.wait(120) != 0
        assert "Offset 1 of partition 0" in worker.stderr.read_text()
