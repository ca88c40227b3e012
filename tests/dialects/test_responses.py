"""Responses as a client gets them: every event is held to the openai SDK's own models."""

import json
from typing import get_args

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from app.api.dialects.responses import ResponsesDialect
from app.api.errors import ApiError, overloaded
from app.output.stage import InvalidAnswer
from engines.chat.answer import Answer, Choice, Delta
from tests.support.chat import QUESTION, checked_for, conversation
from tests.support.simulator import TEXT, Abort, MemoryRefusal, SlowPrefill, ToolCall
from tests.support.simulator import Answer as Script

MODELS = {get_args(m.model_fields["type"].annotation)[0]: m for m in get_args(get_args(ResponseStreamEvent)[0])}
WRITE = {"type": "function", "name": "write", "parameters": {"type": "object"}, "strict": False}
TOOLS = [
    WRITE,
    {"type": "namespace", "name": "functions", "description": "", "tools": [{"type": "custom", "name": "exec"}]},
    {"type": "namespace", "name": "goals", "description": "", "tools": [{**WRITE, "name": "get"}]},
    {"type": "tool_search", "execution": "client"},
]


def validated(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    for event in events:
        checked = event
        if event["type"] == "response.failed":  # the SDK's closed list lacks the codes that Codex acts on
            error = event["response"]["error"] | {"code": "server_error"}
            checked = event | {"response": event["response"] | {"error": error}}
        MODELS[event["type"]].model_validate(checked)
    return events


def parsed(raw):
    frames = [frame.split(b"\ndata: ") for frame in raw.split(b"\n\n")[:-1]]
    events = [json.loads(data) for _, data in frames]
    assert [name.decode() for name, _ in frames] == [f"event: {event['type']}" for event in events]
    return validated(events)


def played(choice, pieces=None, usage=None, **body):
    dialect = ResponsesDialect({"input": "Hi", "tools": TOOLS, **body})
    said = dialect.opening() + dialect.output(pieces or list(choice.deltas()))
    events = parsed(said + dialect.ending(checked_for(dialect, Answer([choice], usage))))
    response = events[-1]["response"]
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == response["output"]
    return names_of(events), response


def names_of(events):
    return [event["type"].removeprefix("response.") for event in events]


def call(name, arguments="{}"):
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}


def test_the_whole_order_of_events():
    names, _ = played(Choice(text="Yes.", reasoning="Hm.", tool_calls=[call("write")], finish_reason="tool_calls"))
    assert names == [
        *("created", "in_progress"),
        *("output_item.added", "content_part.added", "reasoning_text.delta"),
        *("reasoning_text.done", "content_part.done", "output_item.done"),
        *("output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done"),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"),
        "completed",
    ]


def test_each_change_of_voice_opens_an_item():
    pieces = [Delta("A"), Delta("B"), Delta("Hm.", "reasoning"), Delta("C"), Delta("", "", extra={"refusal": "No."})]
    first, thought, second, refusal = played(Choice(), pieces, reasoning={"summary": "auto"})[1]["output"]
    assert (first["content"][0]["text"], second["content"][0]["text"]) == ("AB", "C")
    assert thought["summary"] == [{"type": "summary_text", "text": "Hm."}]
    assert refusal["content"] == [{"type": "refusal", "refusal": "No."}]


def test_calls_return_in_their_own_kind_with_fresh_ids():
    raw = [call("exec", arguments) for arguments in ('{"input": "ls"}', '{"code": "ls"}', "ls")]
    choice = Choice(tool_calls=[*raw, call("get", ""), call("tool_search", '{"q": 1}'), call("made_up")])
    responses = [played(choice)[1] for _ in range(2)]
    *customs, bare, search, unknown = responses[0]["output"]
    assert {(c["type"], c["namespace"], c["input"]) for c in customs} == {("custom_tool_call", "functions", "ls")}
    assert (bare["namespace"], bare["name"], bare["arguments"]) == ("goals", "get", "{}")
    assert (search["type"], search["arguments"]) == ("tool_search_call", {"q": 1})
    assert (unknown["type"], unknown["name"]) == ("function_call", "made_up")
    ids = [item[name] for each in responses for item in each["output"] for name in ("id", "call_id")]
    assert len({*ids, *(each["id"] for each in responses), "call_1"}) == 27


@pytest.mark.parametrize(("finish", "cut"), [("length", '{"a": "b'), ("length", "{}")])
def test_a_call_cut_by_the_limit_is_never_given(finish, cut):
    choice = Choice(tool_calls=[call("write"), call("goals__get", cut)], finish_reason=finish)
    names, response = played(choice, usage={"completion_tokens": 9}, max_output_tokens=9)
    assert (names[-1], response["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})
    assert [item["name"] for item in response["output"]] == ["write"]


@pytest.mark.parametrize(
    "broken",
    [call("write", '{"a": "b'), call("write", "ls"), call("exec", '{"input": "l'), call("tool_search", "{"), call("")],
)
def test_a_broken_call_never_passes_as_a_whole_one(broken):
    with pytest.raises(InvalidAnswer):
        played(Choice(tool_calls=[call("write"), broken], finish_reason="tool_calls"))


def test_text_cut_by_the_limit_is_incomplete():
    _, response = played(Choice(text="Once", finish_reason="length"))
    assert response["status"] == response["output"][0]["status"] == "incomplete"


def test_usage_is_the_backends_or_else_an_estimate():
    counted = {"prompt_tokens": 70, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 60}}
    usage = played(Choice(text="Yes."), usage=counted)[1]["usage"]
    assert (usage["total_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (75, 60)
    usage = played(Choice(text="word " * 100), input="word " * 1000)[1]["usage"]
    assert 100 <= usage["output_tokens"] <= 200
    assert 1000 <= usage["input_tokens"] == usage["total_tokens"] - usage["output_tokens"] <= 2000


def test_a_failure_finishes_no_item():
    dialect = ResponsesDialect({"input": "Hi"})
    begun = dialect.opening() + dialect.output([Delta("Once")]) + dialect.heartbeat()
    events = parsed(begun + dialect.failure(overloaded("busy")))
    assert names_of(events)[-3:] == ["output_text.delta", "in_progress", "failed"]
    response = events[-1]["response"]
    assert (response["error"]["code"], response["output"][0]["status"]) == ("overloaded", "incomplete")


def test_a_compaction_is_one_item_that_comes_back_as_its_summary():
    asked = [*QUESTION, {"type": "compaction_trigger"}]
    assert "tools" not in ResponsesDialect({"input": asked, "tools": TOOLS}).request
    [item] = played(Choice(text="She lit the lamp.", reasoning="Hm."), input=asked)[1]["output"]
    [message] = ResponsesDialect({"input": [item]}).request["messages"]
    assert (item["type"], message["content"].splitlines()[-1]) == ("compaction", "She lit the lamp.")
    _, response = played(Choice(text="She", finish_reason="length"), input=asked)
    assert (response["status"], response["output"]) == ("incomplete", [])
    with pytest.raises(ApiError, match="no summary"):
        played(Choice(text=" "), input=asked)


async def streamed(proxy, items=QUESTION, **fields):
    stream = await proxy.client.responses.create(model="m", input=items, stream=True, **fields)
    return validated([event.to_dict() async for event in stream])


def text_in(events):
    assert events[-1]["type"] == "response.completed"
    return "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")


async def test_the_sdk_makes_a_tool_round_trip_and_parses_structured_output(box, serve):
    a = await box("llamacpp", answer=Script(reasoning="Hm.", tool_calls=[ToolCall("goals__get", '{"a": 1}')]))
    responses = (await serve(a)).client.responses
    async with responses.stream(model="m", input=QUESTION, tools=TOOLS) as stream:
        validated([event.to_dict(warnings=False) async for event in stream])
        first = await stream.get_final_response()
    made = first.output[-1]
    assert (first.output_text, made.namespace, made.name, made.arguments) == (TEXT, "goals", "get", '{"a": 1}')

    class Lamp(pydantic.BaseModel):
        lit: bool

    a.answer = Script('{"lit": true}')
    result = {"type": "function_call_output", "call_id": made.call_id, "output": "saved"}
    items = [*QUESTION, *(item.to_dict(warnings=False) for item in first.output), result]
    second = await responses.parse(model="m", input=items, tools=TOOLS, text_format=Lamp, reasoning={"effort": "none"})
    Response.model_validate(second.to_dict(warnings=False))
    assert second.output_parsed == Lamp(lit=True)
    sent = a.requests[-1]
    assert sent.messages[-1] == {"role": "tool", "tool_call_id": made.call_id, "content": "saved"}
    assert sent.body["response_format"]["json_schema"]["schema"]["required"] == ["lit"]
    assert sent.body["chat_template_kwargs"] == {"enable_thinking": False}

    a.answer = Script(tool_calls=[ToolCall("write", '{"a": "b')])
    stream = await responses.create(model="m", input=QUESTION, tools=TOOLS, stream=True)
    names = names_of(validated([event.to_dict() async for event in stream]))
    assert (names[-1], "output_item.done" in names) == ("failed", False)


async def test_the_sdk_meets_a_memory_ceiling_a_break_and_an_overflow(box, serve):
    a = await box("omlx", {"m": 1024})
    proxy = await serve(a, compression={"engine": "off"})
    for fault in (MemoryRefusal(), Abort(6)):
        asked = len(a.requests)
        a.fail(fault)
        assert (text_in(await streamed(proxy)), len(a.requests)) == (TEXT, asked + 2)

    events = await streamed(proxy, conversation(3000))
    assert names_of(events) == ["created", "in_progress", "failed"]
    assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="maximum context length is 1024"):
        await proxy.client.responses.create(model="m", input=conversation(3000))
    with pytest.raises(openai.BadRequestError, match="not found"):
        await streamed(proxy, previous_response_id="resp_1")

    a.fail(Abort(6))
    a.fail(MemoryRefusal(), times=None)
    events = await streamed(proxy)
    assert names_of(events)[-2:] == ["output_text.delta", "failed"]
    assert events[-1]["response"]["error"]["code"] == "overloaded"
    with pytest.raises(openai.InternalServerError) as refusal:
        await streamed(proxy)
    assert (refusal.value.status_code, refusal.value.code) == (503, "overloaded")


async def test_a_slow_prefill_is_bridged_by_events(box, serve):
    a = await box("llamacpp")
    a.fail(SlowPrefill(0.6))
    events = await streamed(await serve(a, stream={"heartbeat": 0.1}))
    assert names_of(events)[:4] == ["created", "in_progress", "in_progress", "in_progress"]
    assert text_in(events) == TEXT


def test_a_response_has_what_open_responses_requires_from_its_first_event():
    text = {"format": {"type": "json_schema", "name": "n", "schema": {}}, "verbosity": None}
    tools = [{"type": "function", "name": "write"}]
    body = {"input": "Hi", "tools": tools, "reasoning": {"effort": "low"}, "text": text, "prompt_cache_key": "k"}
    response = parsed(ResponsesDialect(body).opening())[0]["response"]
    for name in ("completed_at", "previous_response_id", "max_tool_calls", "safety_identifier"):
        assert response[name] is None
    for name in ("temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs"):
        assert type(response[name]) in (int, float)
    assert (response["truncation"], response["background"], response["service_tier"]) == ("disabled", False, "default")
    assert response["prompt_cache_key"] == "k"
    assert response["reasoning"] == {"effort": "low", "summary": None}
    assert response["tools"] == [tools[0] | {"description": None, "parameters": None, "strict": None}]
    assert response["text"] == {"format": text["format"] | {"description": None, "strict": False}}
