"""Prometheus metrics. No label takes text that a client chose."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.fleet.fleet import Fleet
from app.observe.records import Action, AttemptRecord, Trace

SECONDS = (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)


class Metrics:
    def __init__(self, fleet: Fleet) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(FleetGauges(fleet))
        ProcessCollector(registry=self.registry)
        self._requests = self.counter("requests", "Requests from clients, by how they ended", "model", "outcome")
        self._failures = self.counter("failures", "Failed attempts, by verdict", "backend", "reason", "cause")
        self._recoveries = self.counter("recoveries", "What was done about failures", "action")
        self._plugin_errors = self.counter("plugin_errors", "Faults of plugins", "plugin", "kind")
        self._duration = self._histogram("request_duration_seconds", "From a request's arrival to its end")
        self._first_token = self._histogram("time_to_first_token_seconds", "From a stream's arrival to its output")
        for action in Action:
            self._recoveries.labels(action)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"failwise_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(f"failwise_{name}", meaning, ["model"], buckets=SECONDS, registry=self.registry)

    def plugin_failed(self, plugin: str, kind: str) -> None:
        self._plugin_errors.labels(plugin, kind).inc()

    def attempt_ended(self, trace: Trace, attempt: AttemptRecord) -> None:
        if verdict := attempt.verdict:
            self._failures.labels(attempt.backend, verdict.reason, verdict.cause or "").inc()

    def request_ended(self, trace: Trace) -> None:
        self._requests.labels(trace.route, trace.outcome).inc()
        for action in trace.actions:
            self._recoveries.labels(action).inc()
        if trace.attempt_count:
            self._duration.labels(trace.route).observe(trace.seconds)
        if trace.first_output is not None:
            self._first_token.labels(trace.route).observe(trace.first_output)


class FleetGauges(Collector):
    """Read at each scrape, so that a backend that leaves the config leaves the metrics."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("failwise_backend_up", "1 while the backend answers its probes", labels=["backend"])
        for name, backend in self._fleet.backends.items():
            up.add_metric([name], backend.up)
        yield up
