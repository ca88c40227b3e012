"""Prometheus metrics. No label takes text that a client chose."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.accounts.spending import spent_table, utc_day
from app.core.records import Action, AttemptRecord, Outcome, RequestRecord
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.observations import Observations
from app.fleet.target_stats import TargetStats
from app.scheduling.ranking import UNFIT
from classifier import Cause, Fault, Reason

SECONDS = (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
MAX_ZEROED = 50  # models; a cloud lists hundreds
TARGET = ["backend", "model"]
BACKEND_GAUGES: dict[str, tuple[str, Callable[[Backend], float | None]]] = {
    "backend_up": ("1 while the backend answers its probes", lambda backend: backend.up),
    "backend_running": ("Requests that failwise has in flight there", lambda backend: len(backend.queue.running)),
    "backend_waiting": ("Requests queued for it in failwise", lambda backend: len(backend.queue.waiting)),
    "backend_turn_tokens": ("Tokens let in at once, while requests take turns", lambda backend: backend.queue.budget),
    "backend_daily_cap_tokens": (
        "A paid backend's cap for each UTC day",
        lambda backend: backend.config.paid.daily_tokens if backend.config.paid else None,
    ),
}
TARGET_GAUGES: dict[str, tuple[str, Callable[[TargetStats], float | None]]] = {
    "target_prefill_tokens_per_second": ("Its speed on uncached prompts", lambda stats: stats.speeds.prefill),
    "target_decode_tokens_per_second": ("Its speed of output", lambda stats: stats.speeds.decode),
    "target_load_seconds": ("The time to load the model", lambda stats: stats.speeds.load),
    "target_cache_ratio": ("The share of recent prompt tokens served from cache", lambda stats: stats.cache_share),
    "target_queued_seconds": ("The mean wait of recent attempts in failwise", lambda stats: stats.queued),
}


class Metrics:
    def __init__(self, fleet: Fleet) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._fleet = fleet
        self._gauges = FleetGauges(fleet)
        self.registry.register(self._gauges)
        ProcessCollector(registry=self.registry)
        self._requests = self.counter("requests", "Requests from clients, by how they ended", "model", "outcome")
        self._failures = self.counter("failures", "Failed attempts, by verdict", "backend", "reason", "cause")
        self._choices = self.counter("choices", "Attempts, by why their target was chosen", "backend", "why")
        self._recoveries = self.counter("recoveries", "What was done about failures", "action")
        self._tokens = self.counter("tokens", "Tokens that attempts used", "key", "model", "backend", "kind")
        self._plugin_errors = self.counter("plugin_errors", "Faults of plugins", "plugin", "kind")
        self._duration = self._histogram("request_duration_seconds", "From a request's arrival to its end")
        self._first_token = self._histogram("time_to_first_token_seconds", "From a stream's arrival to its output")
        tasks = Gauge("failwise_tasks", "Tasks on the event loop, which should follow the load", registry=self.registry)
        tasks.set_function(lambda: len(asyncio.all_tasks()))
        for action in Action:
            self._recoveries.labels(action)

    async def page(self) -> bytes:
        self._gauges.observations, self._gauges.spent = await asyncio.gather(
            self._fleet.observations(), self._fleet.store.counters(spent_table(utc_day()))
        )
        self._start_at_zero()
        return generate_latest(self.registry)

    def _start_at_zero(self) -> None:
        """Prometheus sees no increase in a series that first appears at 1, so an alert would miss that event."""
        for backend in self._fleet.backends:
            self._failures.labels(backend, Reason.OVERLOADED, Cause.MEMORY_CEILING)
        for model in self._fleet.routes().names()[:MAX_ZEROED]:
            for outcome in (Outcome.OK, Outcome.RECOVERED, Outcome.FAILED):
                self._requests.labels(model, outcome)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"failwise_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(f"failwise_{name}", meaning, ["model"], buckets=SECONDS, registry=self.registry)

    def watch_config(self, is_applied: Callable[[], bool]) -> None:
        meaning = "0 while the latest edit of the config is refused"
        Gauge("failwise_config_ok", meaning, registry=self.registry).set_function(is_applied)

    def plugin_failed(self, plugin: str, kind: str) -> None:
        self._plugin_errors.labels(plugin, kind).inc()

    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None:
        if any(attempt.tokens):
            for kind, amount in attempt.tokens._asdict().items():
                self._tokens.labels(record.caller.name, attempt.model, attempt.backend, kind).inc(amount)
        if attempt.chosen:
            self._choices.labels(attempt.backend, _without_backend(attempt.chosen)).inc()
        if (verdict := attempt.verdict) and verdict.fault is not Fault.NO_SOCKETS:  # which is no failure of a backend
            self._failures.labels(attempt.backend, verdict.reason, verdict.cause or "").inc()

    def request_ended(self, record: RequestRecord) -> None:
        self._requests.labels(record.route, record.outcome).inc()
        for action in record.actions:
            self._recoveries.labels(action).inc()
        if record.attempt_count:
            self._duration.labels(record.route).observe(record.seconds)
        if record.first_output is not None:
            self._first_token.labels(record.route).observe(record.first_output)


class FleetGauges(Collector):
    """Read at each scrape, so that a backend that leaves the config leaves the metrics."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.observations = Observations(fleet.store, fleet.backends)
        self.spent: dict[str, int] | None = None

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, read) in BACKEND_GAUGES.items():
            values = {(backend.name,): read(backend) for backend in self._fleet.backends.values()}
            yield _gauge(name, meaning, ["backend"], values)
        paid = (name for name, backend in self._fleet.backends.items() if backend.config.paid)
        spent = {} if self.spent is None else {(name,): self.spent.get(name, 0) for name in paid}
        yield _gauge("backend_spent_tokens", "Used or reserved at a paid backend this UTC day", ["backend"], spent)
        yield from self._targets()
        store = self._fleet.store
        yield _gauge("state_up", "0 while the shared state is unavailable", [], {(): not store.problem})
        faults = CounterMetricFamily(
            "failwise_state_faults", "Outages of the shared state, and its bad values", labels=["fault"]
        )
        for fault in ("outage", "rubbish"):
            faults.add_metric([fault], store.faults[fault])
        yield faults
        walls = self.observations.memory_limits
        ejected = dict.fromkeys(self.observations.ejected, 1)
        yield _gauge("memory_wall_tokens", "The estimated prompt size that a target lately refused", TARGET, walls)
        yield _gauge("target_set_aside", "1 while a target is set aside as broken", TARGET, ejected)

    def _targets(self) -> Iterator[Metric]:
        """Those that a listed route leads to, as any other model's name may be a client's text."""
        table = self._fleet.routes()
        backends = self._fleet.backends
        routes = (route for route in map(table.for_client, table.names()) if route)
        known = {target: backends[target.backend].stats[target.model] for route in routes for target in route.reachable}
        for name, (meaning, read) in TARGET_GAUGES.items():
            yield _gauge(name, meaning, TARGET, {target: read(stats) for target, stats in known.items()})
        missing = {
            each: len(backends[each.backend].misses.lasting(each.model)) for each, its in known.items() if its.attempts
        }
        yield _gauge("target_cache_missing_conversations", "Conversations that keep missing its cache", TARGET, missing)


def _without_backend(chosen: str) -> str:
    """With the other backend's name, there would be a series for each pair."""
    return next((f"another {why}" for why in UNFIT if chosen.endswith(why)), chosen)


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float | None]) -> Metric:
    family = GaugeMetricFamily(f"failwise_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(list(key), value)
    return family
