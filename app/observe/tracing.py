"""Requests and their attempts as OpenTelemetry spans.

The SDK is imported only when the environment asks for traces. Spans are sent from the SDK's own thread, so no request
waits for a collector. No span holds a backend's message, which may echo the prompt.
"""

import asyncio
import logging
import os
import threading
import time
from typing import TYPE_CHECKING, cast

from app.core.logs import log
from app.core.records import AttemptRecord, Origin, Outcome, RequestRecord

if TYPE_CHECKING:
    from opentelemetry.trace import Span

FLUSH_TIME = 1  # seconds, at the stop
OPERATIONS = {
    "completions": "text_completion",
    "completion": "text_completion",
    "generate": "text_completion",
    "infill": "text_completion",
    "embed": "embeddings",
    "messages": "chat",
    "responses": "chat",
}


def from_environment() -> list["Tracing"]:
    """The listener, if the standard variables ask for one that can be made."""
    exporters = {name.strip() for name in _setting("TRACES_EXPORTER").split(",")} - {""}
    endpoint = _setting("EXPORTER_OTLP_TRACES_ENDPOINT") or _setting("EXPORTER_OTLP_ENDPOINT")
    protocol = _setting("EXPORTER_OTLP_TRACES_PROTOCOL") or _setting("EXPORTER_OTLP_PROTOCOL")
    if _setting("SDK_DISABLED") == "true" or "none" in exporters or not (exporters or endpoint):
        return []
    if exporters and "otlp" not in exporters:
        why = "OTEL_TRACES_EXPORTER must be otlp"
    elif protocol not in ("", "http/protobuf"):
        why = "the OTLP protocol must be http/protobuf"
    elif endpoint and not endpoint.startswith(("http://", "https://")):
        why = "the OTLP endpoint must begin with http:// or https://"
    else:
        try:
            return [Tracing()]
        except ImportError:
            why = "OTEL_* variables ask for traces, but the extra is missing: install failwise[otel]"
        except ValueError as error:
            why = f"an OTEL_* variable is invalid: {error}"
    log("tracing is off", logging.WARNING, why=why)
    return []


class Tracing:
    def __init__(self) -> None:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        resource = Resource.create({"service.name": "failwise"}).merge(OTELResourceDetector().detect())
        # It is not made the global provider, which a plugin may want for itself.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._api = trace
        self._propagator = TraceContextTextMapPropagator()
        self._tracer = self._provider.get_tracer("failwise")

    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None:
        operation = _operation(record)
        verdict = attempt.verdict
        tokens = attempt.tokens
        attributes = _known(
            {
                **_identity(record),
                "gen_ai.operation.name": operation,
                "gen_ai.provider.name": "openai",  # the API that every backend is asked in
                "gen_ai.request.model": attempt.model,
                "gen_ai.usage.input_tokens": tokens.prompt,
                "gen_ai.usage.cache_read.input_tokens": tokens.cached,
                "gen_ai.usage.output_tokens": tokens.completion,
                "http.response.status_code": attempt.status,
                "error.type": verdict.reason if verdict else None,
                "failwise.verdict.cause": verdict.cause if verdict else None,
                "failwise.verdict.rule": verdict.rule if verdict else None,
                "failwise.task": record.task,
                "failwise.attempt": attempt.number,
                "failwise.backend": attempt.backend,
                "failwise.result": attempt.result,
                "failwise.then": attempt.then,
                "failwise.queued_seconds": attempt.queued,
            }
        )
        parent = self._request_span(record.origin) if record.origin else self._api.INVALID_SPAN
        span = self._tracer.start_span(
            f"{operation} {attempt.model}",
            self._api.set_span_in_context(parent),
            self._api.SpanKind.CLIENT,
            attributes,
            start_time=_epoch_ns(attempt.ended - attempt.seconds),
        )
        if verdict:
            span.set_status(self._api.StatusCode.ERROR)
        span.end(_epoch_ns(attempt.ended))

    def request_ended(self, record: RequestRecord) -> None:
        span = self._request_span(record.origin or Origin(began=record.began))
        failed = record.outcome is Outcome.FAILED
        attributes = {
            **_identity(record),
            "http.request.method": "POST",
            "http.route": record.path,
            "http.response.status_code": record.status,
            "error.type": record.reason if failed else None,
            "failwise.route": record.route,
            "failwise.outcome": record.outcome,
            "failwise.reason": record.reason,
            "failwise.attempts": record.attempt_count,
            "failwise.actions": ",".join(record.actions),
            "failwise.compressed": record.compressed,
            "failwise.first_output_seconds": record.first_output,
        }
        span.update_name(f"POST {record.path}")
        span.set_attributes(_known(attributes))
        if failed:
            span.set_status(self._api.StatusCode.ERROR)
        span.end()

    def _request_span(self, origin: Origin) -> "Span":
        """It is started, backdated, when it is first needed. So a probe or a scrape makes none."""
        if origin.span is None:
            client = self._propagator.extract({"traceparent": origin.traceparent, "tracestate": origin.tracestate})
            origin.span = self._tracer.start_span(
                "POST", client, self._api.SpanKind.SERVER, start_time=_epoch_ns(origin.began)
            )
        return cast("Span", origin.span)

    async def aclose(self) -> None:
        """The SDK would wait 30 s for a dead collector, so it waits on a thread that the exit leaves behind."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, FLUSH_TIME)
        if flush.is_alive():
            log("the last spans were dropped, as the collector did not take them in time", logging.WARNING)


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def _operation(record: RequestRecord) -> str:
    if record.task or record.path.endswith("/chat/completions"):
        return "chat"
    last = record.path.rpartition("/")[2]
    return OPERATIONS.get(last, last)


def _identity(record: RequestRecord) -> dict[str, str]:
    return {"failwise.request_id": record.id, "failwise.key_name": record.caller.name}


def _known(attributes: dict[str, str | float | None]) -> dict[str, str | float]:
    return {name: str(value) if isinstance(value, str) else value for name, value in attributes.items() if value}


def _epoch_ns(monotonic: float) -> int:
    return time.time_ns() - int((time.monotonic() - monotonic) * 1e9)
