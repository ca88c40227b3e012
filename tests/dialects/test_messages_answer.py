"""An answer becomes an Anthropic message, or its events."""

import json

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from app.api.dialects.messages import MessagesDialect
from app.api.errors import ApiError, overloaded
from app.output.stage import InvalidAnswer
from engines.chat.answer import Answer, Choice, Delta
from tests.support.chat import checked_for

EVENT = TypeAdapter(RawMessageStreamEvent)


def dialect():
    turns = [{"role": "user", "content": "What did the keeper do? " * 20}]
    return MessagesDialect({"model": "m", "max_tokens": 50, "messages": turns, "stop_sequences": ["END"]})


def calls(*arguments, name="read"):
    return [{"id": "call_1", "type": "function", "function": {"name": name, "arguments": each}} for each in arguments]


def whole(usage=None, **choice):
    return Message.model_validate(dialect().whole(Answer([Choice(**{"finish_reason": "stop"} | choice)], usage)))


def test_late_reasoning_opens_a_new_block_and_every_block_is_stopped():
    stream = dialect()
    pieces = [Delta("a", "reasoning"), Delta("b"), Delta("c"), Delta("", "", extra={"x": 1}), Delta("d", "reasoning")]
    answer = Answer([Choice(tool_calls=calls('{"n": 1}', ""), finish_reason="tool_calls")])
    lines = (stream.opening() + stream.output(pieces) + stream.ending(answer)).splitlines()
    events = [EVENT.validate_json(line.removeprefix(b"data: ")) for line in lines[1::3]]
    assert [f"event: {event.type}".encode() for event in events] == lines[::3]
    first, *blocks, delta, last = events
    assert (first.type, delta.delta.stop_reason, last.type) == ("message_start", "tool_use", "message_stop")
    steps = [(event.index, event.type.removeprefix("content_block_")) for event in blocks]
    assert steps == [(i, step) for i, n in enumerate([1, 2, 1, 1, 1]) for step in ("start", *["delta"] * n, "stop")]
    started = [event.content_block for event in blocks if event.type == "content_block_start"]
    assert [block.type for block in started] == ["thinking", "text", "thinking", "tool_use", "tool_use"]
    assert [json.loads(blocks[i].delta.partial_json) for i in (-5, -2)] == [{"n": 1}, {}]


def test_ids_never_repeat():
    messages = [whole(tool_calls=calls("{}", "{}")) for _ in range(2)]
    assert len({each.id for message in messages for each in (message, *message.content)}) == 6


@pytest.mark.parametrize("broken", [*calls('{"path": "a', "[1]", '"{}"', "null", "[" * 9999), *calls("{}", name="")])
def test_a_broken_call_never_passes_as_a_whole_one(broken):
    answer = Answer([Choice(tool_calls=[*calls("{}"), broken], finish_reason="tool_calls")])
    with pytest.raises(InvalidAnswer):
        checked_for(dialect(), answer)


@pytest.mark.parametrize("cut", ["", '{"path": "a', '{"path": "a"}'])
def test_a_call_cut_by_the_limit_is_left_out(cut):
    message = whole(tool_calls=calls('{"n": 1}', cut), finish_reason="length")
    assert (message.stop_reason, [block.input for block in message.content]) == ("max_tokens", [{"n": 1}])


@pytest.mark.parametrize(
    ("choice", "reason", "sequence"),
    [
        ({}, "end_turn", None),
        ({"extra": {"stop_reason": "END"}}, "stop_sequence", "END"),
        ({"extra": {"matched_stop": "END"}}, "stop_sequence", "END"),
        ({"extra": {"stop_reason": 151645, "matched_stop": "<|im_end|>"}}, "end_turn", None),
        ({"tool_calls": calls("{}")}, "tool_use", None),
        ({"finish_reason": "length"}, "max_tokens", None),
        ({"finish_reason": "content_filter"}, "refusal", None),
    ],
)
def test_stop_reasons(choice, reason, sequence):
    message = whole(**choice)
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)


def test_a_refusal_is_shown_as_text():
    assert [block.text for block in whole(message_extra={"refusal": "No."}).content] == ["No."]


def test_cached_tokens_are_counted_once_and_missing_usage_is_estimated():
    told = whole({"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}).usage
    assert (told.input_tokens, told.cache_read_input_tokens, told.output_tokens) == (40, 60, 7)
    guessed = whole(text="She climbed the stairs. " * 10).usage
    assert 100 < guessed.input_tokens < 200
    assert 50 < guessed.output_tokens < 100


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ApiError(400, "No.", "x", original={"error": "in another shape"}), "invalid_request_error"),
        (ApiError(404, "No.", "x"), "not_found_error"),
        (ApiError(413, "No.", "x"), "request_too_large"),
        (ApiError(429, "No.", "x"), "rate_limit_error"),
        (ApiError(502, "No.", "x", "server_error"), "api_error"),
        (overloaded("the inference host is busy"), "overloaded_error"),
    ],
)
def test_errors_have_anthropics_shape(error, kind):
    assert MessagesDialect.error_body(error) == {"type": "error", "error": {"type": kind, "message": error.message}}
