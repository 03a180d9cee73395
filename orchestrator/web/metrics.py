"""`/metrics`, for Prometheus. Every label is a fixed word or a name from the configuration."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response
from starlette.routing import Route, Router

from orchestrator.model.runs import State
from orchestrator.monitoring.gauges import gauges
from orchestrator.monitoring.health import Kind
from orchestrator.node.counters import LATENESS_BOUNDS
from orchestrator.web.services import Services

# The counters of these states start at 0, or `increase` would miss an orchestration's first failure.
_ALWAYS_COUNTED = (State.SUCCEEDED, State.FAILED, State.UNKNOWN, State.SKIPPED)


def _gauge(name: str, about: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    if not isinstance(values, Mapping):
        return GaugeMetricFamily(f"orchestrator_{name}", about, values)
    family = GaugeMetricFamily(f"orchestrator_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class _Metrics(Collector):
    def __init__(self, services: Services) -> None:
        self._services = services

    def collect(self) -> Iterator[Metric]:
        found = gauges(self._services.store, self._services.catalog)
        status, backlog = found.status, dict(found.status.backlog)
        yield from self._of_this_node(found.last_successes)
        yield _gauge("rejected_messages", "Messages that are neither replayed nor discarded.", backlog.pop("rejected"))
        yield _gauge("runs", "Runs that have not ended, or are in doubt.", backlog, "state")
        yield _gauge("overdue_runs", "Runs that have not ended by their deadlines.", found.overdue)
        times = {name: at.timestamp() for name, at in found.last_successes.items() if at}
        yield _gauge("last_success_timestamp_seconds", "When it last succeeded.", times, "identifier")
        yield _gauge("config_revision", "The number of the live revision.", status.revision or 0)
        yield _gauge("config_last_reload_successful", "0 while an edit stands refused.", not status.config_error)
        loaded_at = status.loaded_at.timestamp() if status.loaded_at else 0
        yield _gauge("config_loaded_timestamp_seconds", "When the live revision was loaded.", loaded_at)
        problems = Counter(each.kind for each in status.problems)
        yield _gauge("health_problems", "What keeps work from going.", {kind: problems[kind] for kind in Kind}, "kind")
        yield _gauge("nodes", "Nodes that are alive.", len(status.nodes))
        yield _gauge(
            "endpoint_up",
            "0 while it backs off.",
            {each.name: not each.trouble for each in status.endpoints},
            "endpoint",
        )
        yield from (_gauge(*each, "identifier") for each in found.of_features)

    def _of_this_node(self, identifiers: Mapping[str, object]) -> Iterator[Metric]:
        counters = self._services.counters
        ended = CounterMetricFamily(
            "orchestrator_runs_ended", "Runs that this node has ended.", labels=["identifier", "state"]
        )
        for name in identifiers:
            for state in (*_ALWAYS_COUNTED, State.CANCELLED):
                if (count := counters.endings[name, state]) or state in _ALWAYS_COUNTED:
                    ended.add_metric([name, state], count)
        yield ended
        totals = self._services.store.totals
        for name, about, value in (
            ("commits", "This node's transactions that have taken the store's lock.", totals.commits),
            ("round_trips", "The round trips to PostgreSQL of those transactions.", totals.round_trips),
            ("lock_seconds", "How long those transactions have held the lock.", totals.lock_seconds),
        ):
            yield CounterMetricFamily(f"orchestrator_store_{name}", about, value)
        about = "From when a run was due to when this node began it."
        lateness = HistogramMetricFamily("orchestrator_run_lateness_seconds", about, labels=["origin"])
        for origin, counts in counters.lateness.items():
            buckets = zip([*map(str, map(float, LATENESS_BOUNDS)), "+Inf"], accumulate(counts), strict=True)
            lateness.add_metric([origin], list(buckets), counters.seconds_late[origin])
        yield lateness


def build_app(services: Services) -> Router:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Metrics(services))
    ProcessCollector(registry=registry)
    return Router(
        [Route("/metrics", lambda _: Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4))]
    )
