"""Traces from a real proxy, at a loopback receiver that decodes OTLP's protobuf."""

import asyncio
import json
import signal
import sys
from types import SimpleNamespace

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai

from app.observe import tracing
from tests.support.chat import conversation
from tests.support.process import eventually, free_port
from tests.support.simulator import TEXT, MemoryRefusal

TRACE, PARENT = "12" * 16, "34" * 8
CLIENT = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


@pytest.fixture
async def collector():
    port, release = free_port(), asyncio.Event()
    # Nothing is sent before the stop, so each test also proves the flush.
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    got = SimpleNamespace(env=env, raw=b"", paths=set(), hangs=False)

    async def receive(request):
        body = await request.read()
        got.raw += body  # protobuf messages merge when they are joined
        got.paths.add(request.path)
        if got.hangs:
            await release.wait()
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    app.router.add_post("/{path:.*}", receive)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    yield got
    release.set()
    await runner.cleanup()


async def spans_at_the_stop(proxy, collector):
    proxy.signal(signal.SIGTERM)
    await proxy.exited()
    assert collector.paths <= {"/v1/traces"}
    resources = ExportTraceServiceRequest.FromString(collector.raw).resource_spans
    assert all(attributes(each.resource)["service.name"] == "failwise" for each in resources)
    spans = [span for each in resources for scope in each.scope_spans for span in scope.spans]
    return sorted(spans, key=lambda span: span.start_time_unix_nano)


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_recovered_request_is_one_trace_with_its_attempts(box, serve, collector, stream):
    a, b = await box("omlx"), await box("llamacpp", {"f": 8192})
    a.fail(MemoryRefusal(), times=None)
    models = {"m": {"targets": ["a/m"], "fallbacks": ["b/f"]}}
    proxy = await serve(a, b, models=models, api_keys={"laptop": "secret-key"}, env=collector.env)
    reply = await proxy.chat([{"role": "user", "content": "private words"}], headers=CLIENT, stream=stream)
    request, *attempts = await spans_at_the_stop(proxy, collector)
    assert (request.name, request.kind) == ("POST /v1/chat/completions", Span.SPAN_KIND_SERVER)
    assert (request.trace_id.hex(), request.parent_span_id.hex(), request.status.code) == (TRACE, PARENT, 0)
    told = attributes(request)
    assert (told["failwise.outcome"], told["failwise.key_name"]) == ("recovered", "laptop")
    assert told["failwise.request_id"] == reply.headers["x-request-id"]
    assert len(attempts) == len(a.requests) + len(b.requests) > 1
    assert {(each.trace_id, each.parent_span_id) for each in attempts} == {(request.trace_id, request.span_id)}
    assert attempts[0].status.code == Status.STATUS_CODE_ERROR
    assert f"reason={attributes(attempts[0])['error.type']} " in proxy.log
    last = attributes(attempts[-1])
    assert (attempts[-1].name, last[gen_ai.GEN_AI_REQUEST_MODEL]) == ("chat f", "f")
    for name, kind in (gen_ai.GEN_AI_USAGE_INPUT_TOKENS, "prompt"), (gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS, "completion"):
        assert last[name] > 0 if stream else last[name] == reply.json()["usage"][f"{kind}_tokens"]
    assert {name for name in last if name.startswith("gen_ai.")} <= {v for v in vars(gen_ai).values() if type(v) is str}
    assert not any(text.encode() in collector.raw for text in ("private words", "secret-key", TEXT))


async def test_a_summary_lies_under_its_request_and_a_bad_traceparent_starts_a_trace(box, serve, collector):
    proxy = await serve(await box("llamacpp", {"m": 4096}), env=collector.env)
    await proxy.chat(conversation(6000), headers={"traceparent": "nonsense"})
    request, *attempts = await spans_at_the_stop(proxy, collector)
    assert request.parent_span_id == b""
    assert {each.parent_span_id for each in attempts} == {request.span_id}
    assert {attributes(each).get("failwise.task") for each in attempts} == {"compression", None}


async def test_a_hung_collector_holds_up_neither_requests_nor_the_stop(box, serve, collector):
    collector.hangs = True
    env = collector.env | {"OTEL_BSP_SCHEDULE_DELAY": "1", "OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    proxy = await serve(await box(), env=env)
    await proxy.chat()
    await eventually(lambda: collector.raw)
    assert (await proxy.chat()).status_code == 200
    proxy.signal(signal.SIGTERM)
    await proxy.exited(timeout=15)
    assert "the last spans were dropped" in proxy.log


@pytest.mark.parametrize(
    ("env", "why"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, ""),
        ({"OTEL_SDK_DISABLED": "TRUE"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none"}, ""),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "must be otlp"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "must be http/protobuf"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "no-scheme"}, "must begin with http://"),
        ({}, "install failwise[otel]"),
    ],
)
async def test_tracing_stays_off_and_says_why_if_it_was_wanted(collector, monkeypatch, caplog, env, why):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    for name, value in (collector.env | env).items():
        monkeypatch.setenv(name, value)
    assert tracing.from_environment() == []
    assert [why in record.fields["why"] for record in caplog.records] == ([True] if why else [])


HOOK = """
import json, sys

def note(key_name, **fields):
    print("hook", json.dumps([key_name, "opentelemetry.sdk" in sys.modules]), flush=True)

def register(ctx):
    ctx.register_hook("post_llm_call", note)
"""


@pytest.mark.parametrize(("keys", "name"), [({"laptop": "secret-key"}, "laptop"), (["secret-key"], "")])
async def test_the_hook_gets_the_name_of_the_key_and_no_sdk_is_loaded_unasked(box, serve, tmp_path, keys, name):
    (tmp_path / "hook.py").write_text(HOOK)
    proxy = await serve(await box(), api_keys=keys, plugins=[str(tmp_path / "hook.py")])
    await proxy.chat()
    await eventually(lambda: f"hook {json.dumps([name, False])}" in proxy.log)


OWN_TRACING = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

def register(ctx):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)
    trace.get_tracer("plugin").start_span("the plugin's span").end()
"""


async def test_a_plugin_with_its_own_tracing_is_not_sent_the_web_frameworks_spans(box, serve, tmp_path):
    (tmp_path / "traced.py").write_text(OWN_TRACING)
    proxy = await serve(await box(), plugins=[str(tmp_path / "traced.py")])
    await proxy.http.get("/v1/models?api_key=secret-key")
    proxy.signal(signal.SIGTERM)
    await proxy.exited()
    assert "the plugin's span" in proxy.log and "secret-key" not in proxy.log
