import sys

import pytest

from app.recovery.shapes import decode_completion
from classifier import Fault
from engines.inference import Broken
from fuzz import sse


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
    with pytest.raises(Broken) as caught:
        decode_completion(b'{"x":%b}' % nested(129))
    assert caught.value.failure.fault is Fault.GARBLED
