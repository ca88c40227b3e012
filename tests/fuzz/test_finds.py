import sys

import pytest

from classifier import Fault, UpstreamError
from engines.inference.wire.shapes import decode_completion
from fuzz import chat, envelopes, sse
from fuzz.mutation import encoded
from fuzz.requests import PROSE


def nested(depth):
    return b"[" * depth + b"]" * depth


@pytest.mark.parametrize(
    "reply",
    [
        b'data: {"choices":[{"delta":{"x":%b},"finish_reason":"stop"}]}\n\n',
        b'{"choices":[{"message":{"content":"a","x":%b}}]}',
    ],
)
def test_a_reply_that_only_just_decodes_does_not_overflow_the_stack_later(reply):
    limit = sys.getrecursionlimit()
    for depth in range(limit - 150, limit):
        sse.check(reply % nested(depth))


def test_a_reply_may_be_nested_128_levels_deep():
    assert decode_completion(b'{"x":%b}' % nested(128))["x"]
    with pytest.raises(UpstreamError) as caught:
        decode_completion(b'{"x":%b}' % nested(129))
    assert caught.value.failure.fault is Fault.GARBLED


def test_arguments_that_only_just_decode_do_not_overflow_the_stack_later():
    limit = sys.getrecursionlimit()
    for depth in range(limit - 150, limit):
        function = {"name": "tool_search", "arguments": (b'{"a":%b}' % nested(depth)).decode()}
        sse.check(encoded({"choices": [{"message": {"tool_calls": [{"function": function}]}}]}))


def test_a_long_user_message_just_before_the_question_can_be_trimmed():
    chat.check(encoded({"messages": [{"role": "user", "content": text} for text in (PROSE * 20, "And now?")]}))


def test_a_key_with_a_json_escape_in_it_is_masked():
    escaped = envelopes.KEY.encode().replace(b"-", rb"\u002d")
    envelopes.check(b'400||{"error":{"code":"content_filter","message":"Refused for %b"}}' % escaped)


def test_an_absurd_number_of_bytes_is_no_amount():
    envelopes.check(b"413||Request body of 999999999999999 GB exceeds the limit of 999999999999 TB")
