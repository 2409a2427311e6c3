"""Every metric. A label holds a word from a short, fixed list, and never an account, a signal or an order.

Until `monitoring.py` has installed the SDK, as in the simulation, recording does nothing.
"""

from collections.abc import Iterator, Mapping

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

LATENCY_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

meter = metrics.get_meter("onceward")


class Gauge:
    """Set on the event loop, and read by the exporters' threads, which therefore never see a book in mid-change."""

    def __init__(self, name: str, unit: str, description: str, *labels: str) -> None:
        self._labels = labels
        self._series: Mapping[tuple[str, ...], float] = {}
        meter.create_observable_gauge(name, [self._observe], unit, description)

    def set(self, value: float) -> None:
        self._series = {(): value}

    def set_each(self, values: Mapping[str, float]) -> None:
        """By the value of its one label."""
        self._series = {(str(label),): value for label, value in values.items()}

    def set_all(self, values: Mapping[tuple[str, ...], float]) -> None:
        self._series = values

    def _observe(self, _: CallbackOptions) -> Iterator[Observation]:
        for labels, value in self._series.items():
            yield Observation(value, dict(zip(self._labels, labels, strict=True)))


def _latency(name: str, description: str) -> metrics.Histogram:
    return meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=LATENCY_BUCKETS_S)


BARE_AGE = Gauge("onceward.bare_position.age", "s", "How long the oldest lot with no confirmed stop has had none.")
UNKNOWN_AGE = Gauge("onceward.unknown_order.age", "s", "Since the oldest order of unknown outcome was sent.")
UNVERIFIED_AGE = Gauge("onceward.unverified_account.age", "s", "The longest that an account has awaited its resync.")
ACCOUNTS = Gauge("onceward.accounts", "{account}", "The accounts that this instance owns.", "state")
ALERTS = Gauge("onceward.alerts", "{alert}", "The alerts that are firing on those accounts.", "code")
LOTS = Gauge("onceward.open_lots", "{lot}", "The open lots of those accounts.")
PARTITIONS = Gauge("onceward.partitions", "{partition}", "The partitions that this instance owns.")
LAG = Gauge("onceward.lag", "s", "The age of the oldest record that this instance has yet to handle.", "topic")
BUDGET_USED = Gauge("onceward.rate_budget.used", "", "The fullest rate limit, from 0 to 1.", "venue", "scope")
BAN_LEFT = Gauge("onceward.ban.remaining", "s", "Until the longest ban in force ends.", "venue", "scope")
CLOCK_OFFSET = Gauge("onceward.clock.offset", "s", "How far the venue's clock is ahead of this machine's.", "venue")
CONFIG_REFUSED = Gauge("onceward.config.refused", "", "1 while this instance runs on an older config than the file's.")

SIGNAL_TO_VENUE = _latency("onceward.signal_to_venue", "From a signal's append to Kafka until its entry leaves.")
FILL_TO_STOP = _latency("onceward.fill_to_stop", "From a fill, by the venue's clock, until its stop is confirmed.")
RESULTS = meter.create_counter("onceward.results", "{result}", "Signals that have reached a status.")
DEAD_LETTERS = meter.create_counter("onceward.dead_letters", "{record}", "Records that could not be used.")
PAGES = meter.create_counter("onceward.webhook.posts", "{request}", "Tries at posting to the alert webhook.")
GATEWAY_REFUSALS = meter.create_counter("onceward.gateway.refusals", "{request}", "Signals refused over HTTP.")
DROPPED_LOG_LINES = meter.create_counter("onceward.log.dropped", "{line}", "Log lines that nothing read in time.")
