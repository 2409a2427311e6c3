"""One bad record, topic, key or sender, against real services on a real broker."""

import asyncio
import json
import os
import resource
import sys
from contextlib import ExitStack, asynccontextmanager, suppress

import aiohttp
import psutil
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from onceward_infra.kafka.clients import topic_name
from onceward_infra.kafka.topic_settings import ALL_TOPICS
from onceward_infra.log import Outgoing
from onceward_schemas.control import Command, Control
from onceward_schemas.message import to_json
from onceward_schemas.topics import Topic
from onceward_services.client import Client
from onceward_services.gateway.presence import find_gateway
from onceward_services.operations.paging.monitor import AlertMonitor
from onceward_services.operations.views.reading import now_ms
from onceward_services.paper.faults import Canned
from onceward_services.tools.local.child import Child
from onceward_services.tools.local.stack import PIPELINE, ready
from tests.e2e.console import onceward, status
from tests.e2e.scenario import WATCHFUL, Trader, together

SERVICES = (*PIPELINE, "gateway")
TOKEN = "correct-horse-battery-staple"


@asynccontextmanager
async def admin_of(broker):
    admin = AIOKafkaAdminClient(bootstrap_servers=broker.address)
    await admin.start()
    yield admin
    await admin.close()


async def view(rig, name):
    async def answered():
        async with aiohttp.request("GET", f"{find_gateway(rig.stack.settings)}/api/{name}") as response:
            return response.status == 200 and await response.json()

    return await rig.until(answered)


def subjects(view, code):
    return {alert.subject for account in view.accounts for alert in account.alerts if alert.code == code}


async def test_junk_a_tombstone_a_signal_and_a_newer_version_on_every_topic(private_rig, broker):
    rig = await private_rig(policy=WATCHFUL, kafka={"partitions": 1}, services=SERVICES)
    trader, settings = Trader(rig, "main"), rig.stack.settings
    first = await trader.open()
    stray = trader.signal(account="nobody")
    values = [b"\xff\x00junk", None, to_json(stray), to_json({"v": 99, "signal_id": first.signal.id})]
    async with AIOKafkaProducer(bootstrap_servers=broker.address) as producer:
        for topic in ALL_TOPICS:
            for number, value in enumerate(values):
                await producer.send_and_wait(topic_name(settings, topic), value, key=b"key%d" % number, partition=0)

    def names_each(view):
        topics = {subject.split("[")[0] for subject in subjects(view, "unreadable_record")}
        return topics >= {"events", "orders", "control", "corrections"}

    await status(rig, names_each)
    assert all(child.running for child in rig.stack.children)
    rig.stack.kill("gateway")
    await rig.stack.stop(*PIPELINE)
    [stop] = (await trader.ledger()).open_stops()
    await rig.paper.manual_cancel("main", stop.client_id)
    await rig.stack.start(*SERVICES)

    await trader.holds(1, stops=[(1, 95)])
    await trader.result(await trader.send(symbol="ETHUSDT", stop_loss="2%"), "denied", reason="manage_only")
    shown, told, _ = await asyncio.gather(
        *(onceward(rig, *w) for w in (["status"], ["explain", first.signal.id], ["outages"]))
    )
    assert (shown.status, told.status, _.status) == (0, 0, 0)
    assert "control[0] offset 4" in shown.out
    assert "newer release" in json.dumps(await view(rig, "overview"))
    await trader.close()
    assert len((await trader.flat()).entries()) == 1

    assert (await onceward(rig, "resume", "--all")).status == 0
    await trader.open()
    assert all(child.running for child in rig.stack.children[-len(SERVICES) :])


async def test_topics_that_are_deleted_or_made_again(private_rig, broker):
    rig = await private_rig(kafka={"partitions": 1})
    trader, settings = Trader(rig, "main"), rig.stack.settings
    await trader.open()
    for verb in ("halt", "resume", "halt", "resume"):
        await rig.log.append(Topic.CONTROL, 0, [command(verb)])
    await status(rig, lambda view: not view.pending_commands)

    async with admin_of(broker) as admin:
        replaced = [Topic.CONTROL, Topic.RESULTS, Topic.ORDERS, Topic.SIGNALS]
        await admin.delete_topics([topic_name(settings, topic) for topic in replaced])
        await admin.create_topics([NewTopic(topic_name(settings, topic), 1, 1) for topic in replaced[::3]])
        await status(rig, lambda view: subjects(view, "topic_replaced") == set(replaced))
        assert "Halted main" in (await onceward(rig, "halt", "--all")).out
        async with Client.from_config(settings) as rig.client:
            await trader.result(await trader.send(symbol="ETHUSDT", stop_loss="2%"), "denied", reason="halted")
            await trader.close()
        assert len((await trader.flat()).entries()) == 1

        services = rig.stack.running(*PIPELINE)
        await admin.delete_topics([topic_name(settings, Topic.EVENTS)])
    await rig.until(lambda: not rig.stack.running(*PIPELINE))
    assert all("events has been deleted" in child.refusal for child in services)


def command(verb):
    return Outgoing(Control.of(Command(verb=verb, by="a test", at=now_ms())).encode())


async def test_a_customers_life(private_rig):
    customer = {"venue": "binanceusdm", "groups": ["followers"], **WATCHFUL}
    rig = await private_rig(dict.fromkeys(("stays", "leaves", "keyless", "new"), customer), services=())
    stack = rig.stack
    stays, leaves, keyless, new = traders = [Trader(rig, name) for name in stack.settings.accounts]
    (stack.folder / "keys/keyless.api_key").unlink()
    (stack.folder / "token").write_text(TOKEN)
    with stack.config.open("a") as config:
        config.write('\n[sources.tv]\ntoken_file = "token"\naccounts = ["stays", "leaves", "keyless"]\n')
    await stack.start(*SERVICES)
    await together({trader.account: trader.open() for trader in (stays, leaves, new)})
    await keyless.result(await keyless.send(), "denied", reason="bad_key")
    assert "keyless.api_key" in (await keyless.alerted("no_key"))[0].detail

    refused = await onceward(rig, "abandon", "--account", "leaves")
    assert (refused.status, "still answers" in refused.err) == (2, True)
    for operation in ("read", "close"):
        await leaves.fault(operation, times=None, executes=False, reply=Canned.error(401, -2015))
    await an_exit_for_the_group_closes_those_it_may(rig, stays, new)
    await a_refused_config_shows_until_the_account_is_abandoned(rig, leaves)
    await a_halt_of_one_outlasts_a_resume_of_all(rig, stays)
    assert [len((await trader.ledger()).entries()) for trader in traders] == [1, 1, 0, 1]


async def an_exit_for_the_group_closes_those_it_may(rig, stays, new):
    address, headers = find_gateway(rig.stack.settings), {"Authorization": f"Bearer {TOKEN}"}
    close = to_json(stays.signal(action="close", account=None, group="followers"))
    async with aiohttp.request("POST", f"{address}/signals", data=close, headers=headers) as response:
        assert (response.status, (await response.json())["skipped"]) == (202, ["new"])
    await stays.flat()
    await new.after_sweeps()
    await new.holds(1, stops=[(1, 95)])
    [row] = (await view(rig, "overview"))["refusals"]["rows"]
    assert (row["source"], row["reason"], row["count"]) == ("tv", "members_skipped", 1)


async def a_refused_config_shows_until_the_account_is_abandoned(rig, leaves):
    stack = rig.stack
    tables = stack.config.read_text().replace('"leaves", ', "").split("\n\n")
    stack.config.write_text("\n\n".join(table for table in tables if "leaves" not in table))
    await status(rig, lambda view: {refused.service for refused in view.refused_configs} == set(SERVICES))
    troubles = await AlertMonitor(stack.settings, rig.log, 60).look()
    assert "config_refused" in {trouble.cause.code for trouble in troubles}
    assert "onceward_config_refused 1" in await metrics_of(stack.running("placement")[0])
    assert "onceward abandon --account leaves" in (await onceward(rig, "status")).out

    await rig.until(leaves.is_cut_off)
    done = await onceward(rig, "abandon", "--account", "leaves")
    [stop] = (await leaves.ledger()).open_stops()
    assert (done.status, "long 1 SOL/USDT:USDT" in done.out, stop.client_id in done.out) == (0, True, True)
    await status(rig, lambda view: not view.refused_configs)
    [opened, *_] = [result for result in await rig.results(account="leaves") if result.reason == "abandoned"]
    assert stop.client_id in (await onceward(rig, "explain", opened.signal_id, "--account", "leaves")).out


async def a_halt_of_one_outlasts_a_resume_of_all(rig, stays):
    await onceward(rig, "halt", "--account", "stays")
    await rig.log.append(Topic.CONTROL, 0, [command("halt")])
    assert "Still halted, each by a halt of its own: stays" in (await onceward(rig, "resume", "--all")).out
    await stays.result(await stays.send(), "denied", reason="halted")


async def metrics_of(child):
    [port] = [line["port"] for line in map(json.loads, child.log.read_text().splitlines()) if "port" in line]
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as response:
        return await response.text()


async def test_a_log_that_nobody_reads_and_a_thousand_idle_connections(private_rig):
    rig = await private_rig(services=("dedup", "reconciler"))
    stack, trader = rig.stack, Trader(rig, "main")
    os.mkfifo(pipe := stack.folder / "pipe")
    with ExitStack() as held:
        held.callback(os.close, stalled := os.open(pipe, os.O_RDWR | os.O_NONBLOCK))
        with suppress(BlockingIOError):
            while True:
                os.write(stalled, b"x")
        stack.children.append(
            Child("placement", ["run", "placement", "--config", str(stack.config)], log=pipe, env=stack.env)
        )
        held.callback(setattr, stack.children[-1], "log", stack.config)  # A report of this test would wait on the pipe.
        await ready(stack.children[-1])
        await trader.open()
        await trader.close()

        (stack.folder / "token").write_text(TOKEN)
        with stack.config.open("a") as config:
            config.write('\n[sources.tv]\ntoken_file = "token"\naccounts = ["main"]\n')
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        held.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1_024, limits[1]))
        gateway = stack.launch("gateway")
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(4_096, limits[1]), limits[1]))
        await ready(gateway)
        address = find_gateway(stack.settings)
        for _ in range(1_100):
            _, idle = await asyncio.open_connection(*address.removeprefix("http://").split(":"))
            held.callback(idle.close)
        signal, headers = to_json(trader.signal()), {"Authorization": f"Bearer {TOKEN}"}
        async with aiohttp.request("POST", f"{address}/signals", data=signal, headers=headers) as response:
            assert response.status == 202
        assert psutil.Process(gateway.pid).num_fds() < 700
        await trader.holds(1, stops=[(1, 95)])


async def test_dedup_refuses_a_faust_without_its_compiled_part(tmp_path):
    (config := tmp_path / "onceward.toml").write_text('[kafka]\nbootstrap_servers = "127.0.0.1:1"\n')
    arguments = (sys.executable, "-m", "onceward_services.cli", "run", "dedup", "--config", config)
    process = await asyncio.create_subprocess_exec(*arguments, env=os.environ | {"NO_CYTHON": "1"}, stderr=-1)
    _, error = await process.communicate()
    assert (process.returncode, b"without its compiled part" in error.splitlines()[-1]) == (2, True)
