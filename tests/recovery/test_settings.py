import pytest

from app.core.context import Settings
from app.rewrite.edits import ApplySettings
from engines.chat.request import Endpoint, Request

OPTIONS = "chat_template_kwargs"


def under(settings, body, **traits):
    return ApplySettings(settings).apply(Request(Endpoint.CHAT, body, 0, **traits)).body


@pytest.mark.parametrize(
    ("defaults", "overrides", "body", "sent"),
    [
        ({"max_tokens": 9}, {}, {"max_completion_tokens": 5}, {"max_completion_tokens": 5}),
        ({}, {"max_tokens": 9}, {"max_completion_tokens": 5}, {"max_tokens": 9}),
        ({"top_k": 9}, {}, {"top_k": 0, "stop": None}, {"top_k": 0, "stop": None}),
        ({}, {"seed": None}, {"seed": 1}, {}),
        ({OPTIONS: {"a": 1, "b": 1}}, {OPTIONS: {"c": 3}}, {OPTIONS: {"b": 2}}, {OPTIONS: {"a": 1, "b": 2, "c": 3}}),
    ],
)
def test_what_is_sent(defaults, overrides, body, sent):
    assert under(Settings(defaults, overrides), body) == sent


def test_a_default_does_not_turn_thinking_back_on():
    assert under(Settings({OPTIONS: {"enable_thinking": True}, "top_k": 9}), {}, thinks=False) == {"top_k": 9}
