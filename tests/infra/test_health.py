import asyncio
import secrets

import pytest

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.health import UNREADY_AFTER_S, WEDGED_AFTER_S, Health
from onceward_infra.kafka.lag import LagProbe
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import Outgoing
from onceward_infra.secrets import webhook_url
from onceward_infra.settings import Alerts, Kafka, Settings
from onceward_schemas.topics import Topic


class Process:
    def __init__(self):
        self.now = 0
        self.health = Health(lambda: self.now)
        self.health.not_serving = None

    def after(self, seconds, *, ticking=True):
        """Whether it is then healthy, and ready."""
        self.now += seconds
        if ticking:
            self.health.tick()
        return self.health.why_unhealthy() is None, self.health.why_unready() is None


def test_a_wedged_loop_is_first_unready_and_then_unhealthy():
    process = Process()
    assert process.after(1, ticking=False) == (True, True)
    assert process.after(UNREADY_AFTER_S, ticking=False) == (True, False)
    assert process.after(WEDGED_AFTER_S, ticking=False) == (False, False)
    assert process.after(0) == (True, True)


def test_a_stalled_consumer_is_unhealthy_only_once_kafka_has_answered_for_as_long():
    process = Process()
    process.health.kafka(answers=False)
    process.health.stalled("consumer", 3600)
    assert process.after(3600) == (True, False)
    process.health.kafka(answers=True)
    assert process.after(1) == (True, True)
    assert process.after(WEDGED_AFTER_S) == (False, False)
    assert "consumer" in process.health.why_unhealthy()


async def test_lag_is_the_age_of_the_oldest_record_that_waits(broker):
    kafka = Kafka(bootstrap_servers=broker.address, topic_prefix=f"t{secrets.token_hex(4)}", partitions=1)
    settings, positions = Settings(kafka=kafka), {(Topic.ORDERS, 0): None}
    await ensure_topics(settings)
    async with KafkaLog(settings) as log, LagProbe(settings, "placement", lambda: positions) as probe:
        assert await probe.probe() == {"orders": 0}
        await log.append(Topic.ORDERS, 0, [Outgoing(b"{}")])
        first = (await probe.probe())["orders"]
        await asyncio.sleep(0.01)
        assert (await probe.probe())["orders"] > first > 0
        positions[Topic.ORDERS, 0] = 1
        assert await probe.probe() == {"orders": 0}


@pytest.mark.parametrize("key", ["webhook_url", "webhook_url_env", "webhook_url_file"])
def test_a_webhook_url_in_the_config_is_refused_and_not_quoted(tmp_path, key):
    (tmp_path / "onceward.toml").write_text(f'[alerts]\n{key} = "https://chat.example/hooks/hush"')
    with pytest.raises(Refusal, match="is a secret") as refusal:
        load_settings(tmp_path / "onceward.toml")
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("url", ["chat.example/hush", "http://chat.example/hush", "https://[hush", "https://a:hush/"])
def test_an_unusable_webhook_url_is_refused_and_not_quoted(tmp_path, url):
    (tmp_path / "url").write_text(url)
    with pytest.raises(Refusal, match="must start with https") as refusal:
        webhook_url(Alerts(webhook_url_file=tmp_path / "url"))
    assert "hush" not in str(refusal.value)
