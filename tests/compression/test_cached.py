"""When a summary is not asked for after the cached turns, and so goes as a transcript."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from app.compression.summariser import Cache, cache_of, cached_prompt
from app.core.context import Route, Target
from app.fleet.observations import Observations
from app.scheduling.candidate import LastTurn
from tests.support.chat import chat_request, conversation

TARGET = Target("a", "m")


def cache_at(up=True, is_remote=False, is_loaded=True, window=8000, ejected=(), targets=(TARGET,), ceiling=None):
    backend = SimpleNamespace(
        up=up,
        is_remote=is_remote,
        is_loaded=lambda model: is_loaded,
        window=lambda model: window,
        config=SimpleNamespace(url="url"),
    )
    seen = Observations(None, {"a": backend}, ejected=set(ejected), last_turn=LastTurn("url m", 1000, 1500))
    route = Route("m", targets, context_window=ceiling)
    return cache_of(SimpleNamespace(route=route, conversation="c"), seen)


def test_the_cache_is_where_the_last_turn_was_answered():
    assert cache_at() == Cache(conversation="c", target=TARGET, size=1000, token_ratio=1.5, window=8000)
    assert cache_at(ceiling=4000).window == 4000


@pytest.mark.parametrize(
    "facts",
    [
        {"is_remote": True},
        {"up": False},
        {"is_loaded": False},
        {"window": None},
        {"ejected": [TARGET]},
        {"targets": [Target("a", "other")]},
    ],
    ids=lambda facts: next(iter(facts)),
)
def test_a_box_that_cannot_serve_from_its_cache_is_not_asked(facts):
    assert cache_at(**facts) is None


def test_a_prompt_that_leaves_no_room_for_the_summary_is_not_sent():
    sent = chat_request(conversation(4000))
    roomy, last = (
        Cache(conversation="c", target=TARGET, size=sent.estimated_tokens, token_ratio=1.0, window=16000),
        sent.messages[-2],
    )
    assert cached_prompt(sent, last, "Write notes.", roomy)
    assert cached_prompt(sent, last, "Write notes.", replace(roomy, window=int(sent.estimated_tokens) + 50)) is None
