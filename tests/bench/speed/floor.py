"""The relay, made to take onceward's hops, appends and requests, and nothing else.

It has no Faust, parsing, rules, log, spans or reconciler, and one process does it all.
"""

import asyncio
import sys

import orjson
import uvloop
from aiokafka import AIOKafkaProducer

from tests.bench.speed.relay import IN_FLIGHT, new_clients, new_consumer, orders, ready


async def floor(servers, prefix, url, accounts):
    clients, places = new_clients(url, accounts), asyncio.Semaphore(IN_FLIGHT)
    producer = AIOKafkaProducer(bootstrap_servers=servers, acks="all", enable_idempotence=True)

    async def forward():
        async for record in signals:
            signal = orjson.loads(record.value)
            for account in clients if "group" in signal else [signal["account"]]:
                await producer.send(f"{prefix}.floor-orders", record.value, account.encode())

    async def trade(record):
        client, signal = clients[record.key.decode()], orjson.loads(record.value)
        symbol = {"symbol": signal["symbol"]}
        async with places:
            await client.fapiPrivateV3GetPositionRisk()
            await producer.send_and_wait(f"{prefix}.floor-events", record.value, record.key)
            entry, stop = await orders(client, signal)
            await asyncio.gather(
                client.fapiPrivateGetAlgoOrder(symbol | {"algoId": stop["algoId"]}),
                client.fapiPrivateGetOrder(symbol | {"orderId": entry["orderId"]}),
            )
        for topic in ("floor-events", "floor-results"):
            await producer.send_and_wait(f"{prefix}.{topic}", record.value, record.key)

    signals, forwarded = (new_consumer(servers, f"{prefix}.{topic}") for topic in ("floor", "floor-orders"))
    async with producer, signals, forwarded, asyncio.TaskGroup() as tasks:
        tasks.create_task(forward())
        ready()
        async for record in forwarded:
            tasks.create_task(trade(record))


if __name__ == "__main__":
    uvloop.run(floor(*sys.argv[1:]))
