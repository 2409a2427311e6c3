"""Each parser of ours, fed one damaged input. It may refuse in its own way, and must raise nothing else."""

import asyncio
import base64
import json
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.log import Outgoing, Record
from onceward_infra.settings import Account, Settings
from onceward_schemas.checkpoint import CheckpointChunk
from onceward_schemas.control import Control
from onceward_schemas.correction import Correction
from onceward_schemas.parsing import Invalid, parse_signal, read_json, signal_from, split_signals
from onceward_schemas.result import DeadLetter, Result
from onceward_schemas.routing import JudgedSignal, Keyed
from onceward_schemas.topics import Topic
from onceward_services.gateway.tradingview import signal_fields, split_token
from onceward_services.journal import checkpoints
from onceward_services.journal.fold import Fold
from onceward_services.journal.unreadable import set_aside
from onceward_streams.intake import Arrival, route
from tests.fuzz.mutation import damaged_json, damaged_toml
from tests.services.journal.stored import StoredLog, json_of
from tests.simulation.incidents.scene import Scene
from tests.simulation.kafka import values

SETTINGS = Settings(accounts={"main": Account(name="main", venue="paper", groups=("all",))})
COMMON = {"id": "s1", "created_at": "2027-01-01T00:00:00Z", "symbol": "BTCUSDT", "side": "long", "meta": {"a": [1]}}
TARGETS = [{"price": "2%", "percent": 40}, {"price": 70_000}]
SIGNALS = [
    COMMON | {"account": "main", "amount": "0.5", "stop_loss": "2%", "take_profit": TARGETS, "break_even": True},
    COMMON | {"group": "all", "risk_percent": 1, "price": 60_000, "expires_in_s": 60, "signal_price": "60100"},
    COMMON | {"account": "main", "action": "close", "percent": 50, "allow_repeat": True},
    COMMON | {"account": "main", "action": "move_stop", "stop_loss": "25 pips", "lot": "s0", "created_at": 1.8e9},
]
ALERT = {
    "token": "t",
    "account": "main",
    "symbol": "ETHUSDT.P",
    "created_at": "2027-01-01T00:00:00Z",
    "stop_loss": "2%",
}
POSITIONS = {"market_position": "long", "market_position_size": "2"}
POSITIONS |= {"prev_market_position": "short", "prev_market_position_size": 1}
KAFKA = {"bootstrap_servers": "a:1,[::1]:2", "partitions": 3, "security_protocol": "SASL_SSL", "ssl_ca_file": "ca"}
KAFKA |= {"sasl_mechanism": "OAUTHBEARER", "sasl_username": "u", "sasl_password_env": "P"}
KAFKA |= {"sasl_token_url": "https://a/t", "sasl_extensions": ["a=b"]}
ACCOUNT = {"venue": "okx", "api_key_env": "K", "secret_file": "s", "passphrase_env": "P", "base_url": "https://a:1"}
CONFIG = {
    "data_dir": "data",
    "kafka": KAFKA,
    "http": {"host": "127.0.0.1", "port": 1, "token_file": "t", "trace_url": "http://a/{trace_id}"},
    "alerts": {"webhook_url_env": "W"},
    "policy": {"default_stop_loss": "2%", "max_order_notional": 10, "allowed_symbols": ["BTCUSDT"], "sweep_every_s": 1},
    "accounts": {"main": ACCOUNT | {"groups": ["all"], "size_multiplier": "1.5", "testnet": True}},
    "sources": {"tv": {"token_env": "T", "accounts": ["main"], "groups": ["all"]}},
}
MESSAGES = {Topic.KEYED: Keyed, Topic.ORDERS: JudgedSignal, Topic.CORRECTIONS: Correction, Topic.CONTROL: Control}
MESSAGES |= {Topic.RESULTS: Result, Topic.DEAD_LETTERS: DeadLetter}


def signals(random):
    value = damaged_json(random.choice(SIGNALS), random)
    for output in route(SETTINGS, Arrival(value, 0, 0, 1_800_000_000_000)):
        assert type(output.message).decode(output.message.encode())
    for _, each in split_signals(value + b"\n" + value):
        with suppress(Invalid):
            parse_signal(each)


def alerts(random):
    with suppress(Invalid):
        _, alert = split_token(read_json(damaged_json(ALERT | random.choice([POSITIONS, SIGNALS[0]]), random)))
        signal_from(fields := signal_fields("tv", alert))
        parse_signal(json.dumps(fields, default=str).encode())


def config(random):
    with TemporaryDirectory() as folder:
        (file := Path(folder, "onceward.toml")).write_bytes(damaged_toml(CONFIG, random))
        with suppress(Refusal):
            settings = load_settings(file)
            Settings.model_validate_json(settings.model_dump_json())  # As the gateway hands it to its read model.


@cache
def stored():
    """What a short day of trading leaves on each topic."""
    scene = Scene().start()
    scene.hold(take_profit="110", meta={"a": 1})
    scene.open("twin")
    scene.open("bad", amount="-1")
    scene.move_stop(96)
    scene.close(percent=50)
    scene.command("halt", account="a")
    scene.wait(25)
    scene.end()
    return {topic: list(values(scene.sim.cluster, topic)) for topic in Topic}


def records(random):
    topic = random.choice(list(MESSAGES))
    raw = Record(0, damaged_json(json.loads(random.choice(stored()[topic]).value), random))
    try:
        MESSAGES[topic].decode(raw.value)
    except ValueError as error:
        assert set_aside(topic, 0, raw, error).detail


def journal(random):
    fold, originals = Fold(), stored()[Topic.EVENTS]
    victim = random.choice(originals)
    for raw in originals:
        fold.take(raw._replace(value=damaged_json(json.loads(raw.value), random)) if raw is victim else raw)
    assert fold.offset == len(originals)


@cache
def checkpoint():
    fold = Fold()
    for raw in stored()[Topic.EVENTS]:
        fold.take(raw)
    [record] = checkpoints.dump(fold)
    return CheckpointChunk.decode(record.value)


def saved_folds(random):
    chunk, log = checkpoint(), StoredLog()
    if random.random() < 0.2:
        value = damaged_json(json.loads(chunk.encode()), random)
    else:
        data = base64.b64encode(zlib.compress(damaged_json(json_of(chunk), random))).decode()
        value = chunk.model_copy(update={"data": data}).encode()

    async def load():
        await log.append(Topic.EVENTS, 0, [Outgoing(raw.value) for raw in stored()[Topic.EVENTS]])
        await log.append(Topic.CHECKPOINTS, 0, [Outgoing(value)])
        with suppress(Refusal):
            await checkpoints.load(log, 0)

    asyncio.run(load())


PARSERS = {parser.__name__: parser for parser in (signals, alerts, config, records, journal, saved_folds)}
