from onceward_infra.kafka.pulses import PULSE_EVERY_S, STAMPED_ON
from onceward_infra.settings import Kafka, Settings
from onceward_services.gateway.model.feeding import MEASURE_EVERY_S
from onceward_services.operations.paging.pager import CHECK_EVERY_S
from onceward_services.operations.paging.silence import Silence
from onceward_services.operations.views.services import SILENT_MS
from onceward_services.operations.views.signs import down_after_ms

SETTINGS = Settings(kafka=Kafka(partitions=2))
LIMIT_S = down_after_ms(SETTINGS) / 1000
POSTS = [("gateway", 0), *((service, n) for service in STAMPED_ON if service != "gateway" for n in range(2))]


def listen(silence, times, stuck=(), skew_s=0):
    for now in times:
        silence.hear({post: 0 if post in stuck else (now + skew_s) * 1000 for post in POSTS}, now)
    return silence.down(now)


def test_by_default_a_service_is_named_within_20_s_and_a_takeover_is_not():
    page_refresh_s = 1
    assert LIMIT_S + 2 * CHECK_EVERY_S < 20, "The pager can hear the last pulse a round late, and look a round late"
    assert max(LIMIT_S, SILENT_MS / 1000) + MEASURE_EVERY_S + page_refresh_s < 20
    assert PULSE_EVERY_S + 2 * SETTINGS.kafka.session_timeout_s < LIMIT_S


def test_one_silent_partition_is_enough_and_another_machines_clock_does_not_matter():
    silence = Silence(SETTINGS, LIMIT_S)
    assert not listen(silence, range(0, 14, 2), stuck=[("dedup", 1)], skew_s=-3600)
    assert listen(silence, [14], stuck=[("dedup", 1)], skew_s=-3600) == {"dedup"}
    assert not listen(silence, [16])


def test_silence_while_kafka_was_down_does_not_count_and_an_all_clear_needs_a_pulse():
    silence = Silence(SETTINGS, LIMIT_S)
    listen(silence, [0, 2], stuck=POSTS)
    silence.start_again()
    assert not listen(silence, [600], stuck=POSTS)
    assert silence.down(600, were_down={"placement"}) == {"placement"}
    listen(silence, [602])
    assert not silence.down(602, were_down={"placement"})
