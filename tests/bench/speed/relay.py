"""The baseline: read a topic, send an entry through ccxt, then its stop. No dedup, journal, read-back or spans.

It is given every advantage that onceward has: uvloop, one connection pool, shallow copies of one client, ccxt's raw
calls, a frozen heap, and a bound on entries in flight so that stops do not queue behind them.
"""

import asyncio
import copy
import gc
import sys

import aiohttp
import ccxt.async_support as ccxt
import orjson
import uvloop
from aiokafka import AIOKafkaConsumer

from onceward_services.venues.transport.hosts import rebase

IN_FLIGHT = 32
ENTRY = {"side": "BUY", "type": "MARKET", "newOrderRespType": "RESULT"}
STOP = {"side": "SELL", "type": "STOP_MARKET", "algoType": "CONDITIONAL", "reduceOnly": "true"}


async def trade(client, signal, places):
    async with places:
        order = {"symbol": signal["symbol"], "quantity": signal["amount"]}
        await client.fapiPrivatePostOrder(order | ENTRY)
        await client.fapiPrivatePostAlgoOrder(order | STOP | {"triggerPrice": signal["stop_loss"]})


def new_clients(url, accounts):
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())
    model = ccxt.binanceusdm({"enableRateLimit": False, "session": session})
    model.urls["api"] = rebase(model.urls["api"], url)
    model.open()
    clients = {f"r{number}": copy.copy(model) if number else model for number in range(int(accounts))}
    for name, client in clients.items():
        client.apiKey, client.secret = name, f"paper-{name}"
    return clients


def new_consumer(servers, topic):
    return AIOKafkaConsumer(topic, bootstrap_servers=servers, auto_offset_reset="earliest", fetch_max_wait_ms=100)


def ready():
    gc.freeze()
    gc.set_threshold(20_000)
    print("ready", flush=True)


async def relay(servers, prefix, url, accounts):
    clients, places = new_clients(url, accounts), asyncio.Semaphore(IN_FLIGHT)
    async with new_consumer(servers, f"{prefix}.relay") as consumer, asyncio.TaskGroup() as trades:
        ready()
        async for record in consumer:
            signal = orjson.loads(record.value)
            for client in clients.values() if "group" in signal else [clients[signal["account"]]]:
                trades.create_task(trade(client, signal, places))


if __name__ == "__main__":
    uvloop.run(relay(*sys.argv[1:]))
