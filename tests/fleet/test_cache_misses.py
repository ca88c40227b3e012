"""Where a conversation's prompt changes, found from hashes."""

import pickle
from types import SimpleNamespace

import pytest

from app.core.context import ANYONE, Caller
from app.fleet.cache_misses import CONVERSATIONS, LASTS, TURNS, CacheMisses, Change, change_between, hashes_of
from engines.chat.request import Endpoint, Request

A, B, C = ({"type": "function", "function": {"name": name}} for name in "abc")


def turn(number, system="secret rules", tools=(A, B), role="system"):
    history = [{"role": "assistant", "content": "yes"}, {"role": "user", "content": "more"}] * number
    messages = [{"role": role, "content": system}, {"role": "user", "content": "secret task"}, *history]
    return Request(Endpoint.CHAT, {"messages": messages, "tools": list(tools)}, 2000)


def note(misses, request, conversation="c", caller="", prompt=2000, cached=0):
    context = SimpleNamespace(request=request, conversation=conversation, caller=Caller(id=caller))
    misses.note("m", context, request, prompt, cached)


@pytest.mark.parametrize(
    ("now", "change"),
    [
        (turn(2), Change()),
        (turn(2, tools=(B, A)), Change("reordered")),
        (turn(2, "other", (A, C)), Change("changed", 1, "system", 0)),
        (turn(2, role="a client's text"), Change(None, 1, "other", 0)),
    ],
)
def test_the_change_is_named(now, change):
    assert change_between(hashes_of(turn(1)), hashes_of(now)) == change


@pytest.mark.parametrize("place", [0, 99, 100, 5000, 900_000])
def test_the_offset_is_a_little_before_the_change(place):
    before, now = (hashes_of(turn(1, "x" * place + digit + "y" * 500)) for digit in "12")
    assert place - max(100, place / 8) < change_between(before, now).offset <= place
    assert len(now.messages[0][1]) < 100


def test_a_changing_opening_is_followed_without_its_text_until_a_hit():
    misses = CacheMisses(lambda: 0)
    for number in range(TURNS + 1):
        assert not misses.lasting("m")
        note(misses, turn(number, f"secret {number}"), conversation=str(number))
    [miss] = misses.lasting("m")
    assert miss.change == Change(None, 1, "system", 0)
    assert b"secret" not in pickle.dumps(miss)
    misses.note("m", SimpleNamespace(request=turn(9), conversation="9", caller=ANYONE), None, 2000, 1900)
    assert not misses.lasting("m")


@pytest.mark.parametrize(
    "nth",
    [
        lambda n: {"request": turn(0, str(n)), "conversation": str(n)},
        lambda n: {"request": turn(n), "conversation": str(n), "caller": str(n)},
        lambda n: {"request": turn(n), "prompt": 2000 * 3**n, "cached": 2000 * 3**n // 3},
        lambda n: {"request": turn(n), "prompt": 500},
    ],
    ids=["a batch", "other callers", "fast growth", "small prompts"],
)
def test_these_are_not_misses(nth):
    misses = CacheMisses(lambda: 0)
    for number in range(2 * TURNS):
        note(misses, **nth(number))
        assert not misses.lasting("m")


def test_few_conversations_are_kept_and_not_for_long():
    now = 0
    misses = CacheMisses(lambda: now)
    for name in map(str, range(2 * CONVERSATIONS)):
        for number in range(TURNS + 1):
            note(misses, turn(number), name, name)
    assert len(misses.lasting("m")) == CONVERSATIONS
    now = LASTS + 1
    assert not misses.lasting("m")
