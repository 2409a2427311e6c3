"""The baseline: a ccxt bot as a competent person would first write it.

It gives each order a client id of its own, tries again when the network fails, places a stop after the fill, and
commits its offsets once the work is done. It trades only on a drill's paper venue.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from time import time_ns
from typing import Any
from urllib.parse import urlsplit

import ccxt.async_support as ccxt
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError

from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import connection, topic_name
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.ports import is_loopback
from onceward_infra.settings import Account, Settings
from onceward_schemas.parsing import parse_signal
from onceward_schemas.result import Result, Status
from onceward_schemas.signal import Signal
from onceward_schemas.topics import Topic

TRIES = 5
BACK_OFF_S = 0.5


async def run_bot(settings: Settings, on_ready: Callable[[], None]) -> None:
    exchanges = {name: _connect(account) for name, account in settings.accounts.items()}
    first, *others = exchanges.values()
    await _retry(first.load_markets)
    for exchange in others:
        exchange.set_markets_from_exchange(first)
    await ensure_topics(settings, wait=True)
    session_ms = int(settings.kafka.session_timeout_s * 1000)
    consumer = AIOKafkaConsumer(
        topic_name(settings, Topic.SIGNALS),
        group_id="baseline",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        session_timeout_ms=session_ms,
        heartbeat_interval_ms=session_ms // 3,
        **connection(settings),
    )
    async with consumer, AIOKafkaProducer(**connection(settings), enable_idempotence=True) as producer:
        on_ready()
        while True:
            batches = await consumer.getmany(timeout_ms=1000)
            signals = [parse_signal(record.value) for batch in batches.values() for record in batch]
            results = await asyncio.gather(*(_trade(exchanges[signal.account or ""], signal) for signal in signals))
            for result in results:
                await producer.send(topic_name(settings, Topic.RESULTS), result.encode())
            await producer.flush()
            with suppress(KafkaError):  # the group has rebalanced, and will deliver them again
                await consumer.commit()


async def _trade(exchange: Any, signal: Signal) -> Result:
    assert signal.amount and signal.stop_loss
    said = partial(Result, signal_id=signal.id, account=signal.account, version=time_ns(), at=datetime.now(UTC))
    order = partial(exchange.create_order, signal.symbol, "market")
    try:
        entry = await _retry(partial(order, "buy", float(signal.amount), params={"clientOrderId": signal.id}))
    except ccxt.NetworkError:
        return said(status=Status.UNKNOWN)
    except ccxt.BaseError:
        return said(status=Status.REJECTED)
    filled = Decimal(str(entry["filled"]))
    stop = {"clientOrderId": f"{signal.id}-stop", "stopLossPrice": float(signal.stop_loss.value), "reduceOnly": True}
    try:
        await _retry(partial(order, "sell", entry["filled"], params=stop))
        status = Status.PROTECTED
    except ccxt.BaseError as error:
        status = Status.PROTECTED if "-4116" in str(error) else Status.FILLED  # an earlier try has placed it
    try:
        price = (await _retry(partial(exchange.fetch_order, entry["id"], signal.symbol)))["average"]
    except ccxt.BaseError:
        price = None
    return said(status=status, filled=filled, remaining=filled, average_price=price, stop_price=signal.stop_loss.value)


async def _retry(request: Callable[[], Awaitable[Any]]) -> Any:
    """On whatever ccxt calls a passing failure, and on a 200 that holds no order or that ccxt trips over."""
    for attempt in range(TRIES):
        with suppress(ccxt.OperationFailed, AttributeError, TypeError, KeyError):
            if (reply := await request()).get("id", True):
                return reply
        await asyncio.sleep(BACK_OFF_S * (attempt + 1))
    raise ccxt.NetworkError(f"No answer in {TRIES} tries")


def _connect(account: Account) -> Any:
    if account.venue != "paper" or not account.base_url or not is_loopback(urlsplit(account.base_url).hostname or ""):
        raise Refusal("The baseline trades only on a drill's paper venue. Run `onceward drill --baseline`.")
    exchange = ccxt.binanceusdm(
        {
            "apiKey": account.name,
            "secret": f"paper-{account.name}",
            "timeout": int(account.policy.request_timeout_s * 1000),
            "options": {"fetchCurrencies": False},
        }
    )
    exchange.urls["api"] = {name: account.base_url + urlsplit(url).path for name, url in exchange.urls["api"].items()}
    return exchange
