"""Single attempts, under respx."""

import json

import httpx
import pytest

from app.config import TimeoutsConfig
from app.output.stage import StageContext
from app.rewrite.edits import LimitOutput, render
from app.upstream.attempt import Attempt, AttemptFailed
from classifier import Cause, Reason, classify
from tests.support.chat import chat_request
from tests.support.mocked import mocked_fleet
from tests.support.wire import ABORT, STOP, said

REQUEST = {"model": "coder", "messages": [{"role": "user", "content": "Hi"}], "top_k": 7, "seed": 2**70}
SSE = {"content-type": "text/event-stream"}


def completion(finish="stop", **message):
    return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish}]}


async def attempt(reply, engine="generic", max_tokens=None, **fields):
    fleet, router = mocked_fleet(backends={"a": {"url": "http://a.test", "engine": engine, "api_key": "box-key"}})
    route = router.post("/v1/chat/completions").mock(side_effect=[reply])
    backend = fleet.backends["a"]
    request = chat_request(**{**REQUEST, **fields})
    sent = render(request, [LimitOutput(max_tokens)] if max_tokens else []).request
    one = Attempt(backend, "m", sent, StageContext(request, wire=backend.engine.wire), TimeoutsConfig())
    assert not [output async for output in one.outputs()]
    end = one.result
    return classify(end.failure) if isinstance(end, AttemptFailed) else end.answer, route.calls.last.request


async def test_the_request_goes_as_written_but_for_the_model_and_the_key():
    answer, sent = await attempt(httpx.Response(200, json=completion(content="Hello")))
    assert json.loads(sent.content) == {**REQUEST, "model": "m"}
    assert sent.headers["authorization"] == "Bearer box-key"
    assert answer.choices[0].text == "Hello"


async def test_omlx_is_asked_for_a_stream_even_when_the_client_is_not():
    answer, sent = await attempt(httpx.Response(200, headers=SSE, content=said("Hel", "lo") + STOP), "omlx")
    assert json.loads(sent.content)["stream"] is True
    assert answer.choices[0].text == "Hello"


async def test_a_reply_that_is_assembled_for_omlx_is_trimmed_as_its_own_would_be():
    answer, _ = await attempt(httpx.Response(200, headers=SSE, content=said("\n\n", "Yes.", "\n") + STOP), "omlx")
    assert answer.choices[0].text == "Yes."


async def test_a_limit_is_lowered_under_the_name_that_the_client_used():
    reply = httpx.Response(200, json=completion(content="Hello"))
    _, sent = await attempt(reply, max_tokens=2000, max_completion_tokens=32000)
    assert json.loads(sent.content) == {**REQUEST, "model": "m", "max_completion_tokens": 2000}


async def test_an_error_inside_a_200_is_read():
    verdict, _ = await attempt(httpx.Response(200, text="  " + json.dumps({"error": {"message": ABORT}})))
    assert verdict.cause is Cause.MEMORY_CEILING


@pytest.mark.parametrize(
    "reply",
    [
        httpx.Response(200, text=" "),
        httpx.Response(200, text="null"),
        httpx.Response(200, html="<h1>Welcome</h1>"),
        httpx.Response(200, json={"choices": []}),
        httpx.Response(200, json={"choices": [{}]}),
        httpx.Response(200, json=completion(None)),
        httpx.Response(200, json=completion("error", content="Hel")),
        httpx.Response(200, text=json.dumps(completion(content="the context length was exceeded"))[:-20]),
        httpx.Response(307, headers={"location": "http://b.test/"}),
        httpx.ReadError("reset"),
    ],
)
async def test_what_is_not_an_answer_is_a_failure_that_shortens_nothing(reply):
    verdict, _ = await attempt(reply)
    assert (verdict.retryable, verdict.should_compress) == (True, False)


@pytest.mark.parametrize(("engine", "whole"), [("generic", True), ("ollama", False)])
async def test_a_missing_finish_reason_passes_only_from_an_unknown_engine(engine, whole):
    result, _ = await attempt(httpx.Response(200, json=completion(None, content="Hel")), engine)
    assert hasattr(result, "choices") == whole


async def test_a_refused_connection_is_told_from_a_dropped_one():
    verdict, _ = await attempt(httpx.ConnectError("refused"))
    assert (verdict.reason, verdict.rule) == (Reason.CONNECTION, "unreachable")
