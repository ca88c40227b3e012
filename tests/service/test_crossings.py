"""Where two features meet."""

import asyncio
import json

import pytest

from tests.support.chat import QUESTION, answer, conversation, error, text_of
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import TEXT, Answer, Cut, CutCall, Frozen, LeakedCall, Reply, ToolCall, tokenize

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
READ = {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}
CAP = {"daily_tokens": 1_000_000}


def with_an_earlier_image():
    return [{"role": "user", "content": [IMAGE]}, {"role": "assistant", "content": "A lighthouse."}, *QUESTION]


def has(text):
    return lambda request: text.encode() in request.raw


@pytest.mark.parametrize("engine", ["generic", "llamacpp"])
async def test_a_bad_call_after_streamed_text_is_asked_for_alone(box, serve, engine):
    a = await box(engine, answer=Answer("Let me read the file.", tool_calls=[ToolCall("read", '{"path": "a.py"}')]))
    a.pace = 0.01
    a.fail(CutCall())
    streamed = await (await serve(a)).stream(tools=[READ])
    calls = [call["function"] for delta in streamed.deltas for call in delta.get("tool_calls", ())]
    assert streamed.whole
    assert (streamed.text, calls) == ("Let me read the file.", [{"name": "read", "arguments": '{"path": "a.py"}'}])
    assert (a.requests[1].messages[:1], a.requests[1].body["tool_choice"]) == (QUESTION, "required")


async def test_one_bad_image_takes_no_image_from_other_requests(box, serve):
    a = await box()
    a.fail(error(400, "Failed to load image: unsupported image format"))
    proxy = await serve(a)
    for _ in range(2):
        await answer(proxy, False, with_an_earlier_image())
    assert [b"AAAA" in request.raw for request in a.requests] == [True, False, True]


async def test_a_shortened_history_is_repaired_too(box, serve):
    a = await box("llamacpp", {"m": 4096})
    a.fail(error(400, "Tool call id must be a length of 9"), times=None, when=has("a_long_id_of_a_call"))
    call = ToolCall("read", "{}", id="a_long_id_of_a_call").as_json("{}")
    turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call["id"], "content": "x"}]
    _, headers = await answer(await serve(a), False, [*conversation(8000), *turn], tools=[READ])
    assert (headers["x-failwise-compressed"], headers["x-failwise-repaired"]) == ("summarize", "call_ids")


async def test_overrides_reach_a_fallback_that_is_written_as_backend_and_model(box, serve):
    a, b = await box(), await box(models={"other": 8192})
    a.fail(error(500, "boom"), times=None)
    model = {"targets": ["a/m"], "fallbacks": ["b/other"], "overrides": {"max_tokens": 77}}
    await answer(await serve(a, b, models={"m": model}), False)
    assert b.requests[0].body["max_tokens"] == 77


async def test_a_box_that_is_added_ends_a_long_wait(box, serve):
    a, b = await box(), await box()
    a.fail(error(429, "slow down", {"Retry-After": "50"}), times=None)
    proxy = await serve(a, retry={"deadline": 100})
    asking = asyncio.create_task(proxy.chat())
    await eventually(lambda: a.requests)
    await proxy.edit({"backends": {"a": backend(a), "b": backend(b)}, "retry": {"deadline": 100}})
    assert text_of(await asyncio.wait_for(asking, 20)) == TEXT


async def test_requests_that_wait_for_a_box_share_their_probes_and_all_wake(box, serve):
    a = await box()
    proxy = await serve(a, retry={"deadline": 60, "backoff": 0.3}, health={"interval": 600})
    await a.stop()
    asking = [asyncio.create_task(proxy.chat()) for _ in range(30)]
    await eventually(lambda: proxy.log.count("attempt=2") >= 30)
    a.probes.clear()
    await a.start()
    assert [text_of(response) for response in await asyncio.gather(*asking)] == [TEXT] * 30
    assert sum(probe.path == "/v1/models" for probe in a.probes) <= 3


async def test_a_raised_limit_of_a_key_lets_its_waiting_request_in(box, serve):
    def config(limit):
        return {"backends": {"a": backend(a)}, "api_keys": {"ann": {"key": "anns-key", "max_concurrency": limit}}}

    a = await box()
    a.fail(Frozen())
    proxy = await serve(**config(1))
    first = asyncio.create_task(proxy.chat())
    await eventually(lambda: a.requests)
    second = asyncio.create_task(proxy.chat())
    await asyncio.sleep(0.3)
    assert len(a.requests) == 1
    await proxy.edit(config(2))
    assert text_of(await asyncio.wait_for(second, 20)) == TEXT
    assert first.cancel()


async def test_an_engine_that_is_edited_to_auto_is_recognised(box, serve):
    async def engine_is(name):
        return (await proxy.http.get("/status")).json()["backends"][0]["engine"] == name

    a = await box("llamacpp")
    proxy = await serve(backends={"a": backend(a, engine="vllm")})
    assert await engine_is("vllm")
    await proxy.edit({"backends": {"a": backend(a)}})
    await eventually(lambda: engine_is("llamacpp"))


async def test_an_answer_with_audio_in_it_is_not_continued(box, serve):
    deltas = [{"audio": {"data": "AAAA"}}, *({"content": f" word{n}"} for n in range(40))]
    events = "".join(f"data: {json.dumps({'choices': [{'delta': each}]})}\n\n" for each in deltas)
    a = await box("llamacpp")
    a.fail(Reply(200, events, {"content-type": "text/event-stream"}))
    streamed = await (await serve(a)).stream()
    assert (len(streamed.errors), len(a.requests)) == (1, 1)


async def test_a_bad_call_that_was_written_as_text_is_not_sent_beside_the_good_one(box, serve):
    def calling(request):
        name = "read" if "tool_choice" in request.body else "open"
        return Answer("Let me read the file.", tool_calls=[ToolCall(name, "{}")])

    a = await box(answer=calling)
    a.pace = 0.01
    a.fail(LeakedCall())
    streamed = await (await serve(a)).stream(tools=[READ])
    names = [call["function"]["name"] for delta in streamed.deltas for call in delta.get("tool_calls", ())]
    assert streamed.whole
    assert (streamed.text.strip(), names) == ("Let me read the file.", ["read"])


async def test_a_capped_backend_gets_all_the_output_that_it_says_it_allows(box, serve):
    a = await box(models={"m": 100_000})
    a.fail(error(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"))
    await answer(await serve(backends={"a": backend(a, paid=CAP)}), False, max_tokens=9000)
    assert [request.body["max_tokens"] for request in a.requests] == [9000, 8192]


async def test_a_capped_backend_gets_its_limit_under_a_name_that_a_cloud_reads(box, serve):
    a = await box()
    await answer(await serve(backends={"a": backend(a, paid=CAP)}), False, n_predict=5)
    assert a.requests[0].body.get("max_tokens") == 5


async def test_a_repair_of_the_limit_that_the_cap_added_is_reported(box, serve):
    a = await box()
    refusal = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    a.fail(error(400, refusal), times=None, when=has('"max_tokens"'))
    proxy = await serve(backends={"a": backend(a, paid=CAP)})
    _, headers = await answer(proxy, False)
    assert a.requests[1].body["max_completion_tokens"] == 32_768
    assert headers.get("x-failwise-repaired") == "limit_name"
    assert await proxy.metric("recoveries_total", action="repair") == 1


async def test_a_continuation_keeps_to_the_output_limit_of_the_model_that_finishes_it(box, serve):
    a, b = await box("llamacpp"), await box("llamacpp")
    a.pace = 0.01
    a.fail(Cut(after=8))
    a.fail(error(500, "boom"), times=None)
    models = {
        "m": {"targets": ["a/m"], "fallbacks": ["spare"]},
        "spare": {"targets": ["b/m"], "overrides": {"max_tokens": 12}},
    }
    streamed = await (await serve(a, b, models=models)).stream()
    assert b.requests[0].messages[-1]["role"] == "assistant"
    assert (streamed.text, streamed.finish_reasons) == ("".join(tokenize(TEXT)[:12]), ["length"])


async def test_the_usage_covers_the_text_before_a_call_that_was_asked_for_alone(box, serve):
    calls = [ToolCall("read", '{"path": "a.py"}')]
    a = await box("llamacpp", answer=lambda request: Answer("" if "tool_choice" in request.body else TEXT, "", calls))
    a.pace = 0.01
    a.fail(CutCall())
    proxy = await serve(a)
    retried, clean = [await proxy.stream(tools=[READ], stream_options={"include_usage": True}) for _ in range(2)]
    assert (retried.text, len(a.requests)) == (clean.text, 3)
    assert retried.usages[0]["prompt_tokens"] == clean.usages[0]["prompt_tokens"]
    # The words that were held back are not counted.
    assert retried.usages[0]["completion_tokens"] == pytest.approx(clean.usages[0]["completion_tokens"], abs=2)


async def test_a_history_that_fits_is_not_shortened_to_make_room_for_the_limit_of_a_cap(box, serve):
    a = await box(models={"m": 4096})
    refusal = (
        "This model's maximum context length is 4096 tokens. However, you requested 36190 tokens "
        "(3422 in the messages, 32768 in the completion). Please reduce the length of the messages or completion."
    )
    a.fail(error(400, refusal), times=None, when=lambda request: request.tokens + request.body["max_tokens"] > 4096)
    text, headers = await answer(await serve(backends={"a": backend(a, paid=CAP)}), False, conversation(3400))
    assert (text, headers.get("x-failwise-compressed")) == (TEXT, None)
    assert [request.messages for request in a.requests] == [conversation(3400)] * 2


async def test_a_capped_provider_is_refused_our_limit_only_once_and_gets_no_loose_count(box, serve):
    a = await box()
    too_much = error(400, "Requests with max_tokens > 4096 must have stream=true")
    a.fail(too_much, times=None, when=lambda request: request.body["max_tokens"] > 4096)
    proxy = await serve(backends={"a": backend(a, paid={"daily_tokens": 10**6})})
    assert [(await answer(proxy, False))[1]["x-failwise-attempts"] for _ in range(2)] == ["2", "1"]
    assert ((await proxy.chat(n="3")).status_code, len(a.requests)) == (400, 3)


@pytest.mark.parametrize(("reason", "text"), [("length", ""), ("stop", "I think so")])
async def test_reasoning_that_a_limit_cut_is_not_given_twice(box, serve, reason, text):
    deltas = [{"reasoning_content": "I think"}, {"reasoning_content": " so"}, {"content": "I think so"}]
    choices = [*({"delta": each} for each in deltas), {"delta": {}, "finish_reason": reason}]
    a = await box("omlx")
    a.fail(
        Reply(
            200,
            "".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices),
            {"content-type": "text/event-stream"},
        )
    )
    message = (await (await serve(a)).chat()).json()["choices"][0]["message"]
    assert (message["content"] or "", message["reasoning_content"]) == (text, "I think so")


async def test_a_cloud_that_is_up_is_seldom_probed(box, serve):
    own, cloud = await box(), await box()
    await serve(own, backends={"cloud": backend(cloud, paid=True)})
    await eventually(lambda: sum(probe.path == "/v1/models" for probe in own.probes) > 8)
    assert sum(probe.path == "/v1/models" for probe in cloud.probes) == 1
