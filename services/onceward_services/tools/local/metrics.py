"""The metrics and health of all the services under `up`, as one page. Each is scraped when that page is."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPException

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from onceward_infra.monitoring import Pages, serving
from onceward_infra.settings import Http
from onceward_services.tools.local.supervisor import Job

PORT = 9464
"""Unless the config has `http.metrics_port`."""
ANSWER_WITHIN_S = 2
"""A frozen service must not cost the others their scrape."""
LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@contextmanager
def serving_metrics(http: Http, jobs: Sequence[Job]) -> Iterator[str]:
    """Yields the address. Enter it before the services start, or one of them would take the port."""
    services = _Services(LOOPBACK_OF.get(http.host, http.host), jobs)
    probes = {
        "/healthz": partial(services.objection, "onceward_healthy", "healthy"),
        "/readyz": partial(services.objection, "onceward_ready", "ready"),
    }
    pages = Pages(lambda: generate_latest(services), probes)
    with serving(http.model_copy(update={"metrics_port": http.metrics_port or PORT}), pages) as port:
        host = f"[{services.host}]" if ":" in services.host else services.host
        yield f"http://{host}:{port}/metrics"


class _Services:
    def __init__(self, host: str, jobs: Sequence[Job]) -> None:
        self.host, self._jobs = host, jobs

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for service, families in self._scrape_all().items():
            for family in families:
                whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                whole.samples += [each._replace(labels=each.labels | {"service": service}) for each in family.samples]
        return merged.values()

    def objection(self, gauge: str, wanted: str) -> str | None:
        passing = {
            service: any(each.value for family in families if family.name == gauge for each in family.samples)
            for service, families in self._scrape_all().items()
        }
        failing = [service for service, passes in passing.items() if not passes]
        return f"Not {wanted}: {', '.join(failing)}." if failing else None

    def _scrape_all(self) -> dict[str, list[Metric]]:
        jobs = [job for job in self._jobs if job.is_ours]
        with ThreadPoolExecutor(len(self._jobs)) as threads:
            return dict(zip((job.name for job in jobs), threads.map(self._scrape, jobs), strict=True))

    def _scrape(self, job: Job) -> list[Metric]:
        """A service that does not answer is not ready, and none of its last figures is passed off as current."""
        silence: list[Metric] = [GaugeMetricFamily("onceward_ready", "1 while /readyz passes.", value=0)]
        child = job.child
        if child is None or (port := child.metrics_port) is None:
            return silence
        try:
            with closing(HTTPConnection(self.host, port, timeout=ANSWER_WITHIN_S)) as connection:
                connection.request("GET", "/metrics")
                families = list(text_string_to_metric_families(connection.getresponse().read().decode()))
        except (OSError, HTTPException, ValueError):
            return silence
        return families if child.running else silence  # Otherwise the port may be another service's by now.
