"""What holds for both engines, whatever the summariser does."""

import asyncio
import copy

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from engines.chat.labels import HEADER
from engines.chat.messages import parts_of, text_of
from engines.context.contract import Job
from engines.context.summarize import MOST_CALLS, SummarizeEngine
from engines.context.trim import TrimEngine
from engines.context.units import in_marked_order, protected
from tests.context.histories import (
    IMAGE,
    PROSE,
    QUESTION,
    SYSTEM,
    assert_strict,
    barely_valid,
    call,
    calling,
    facts,
    histories,
    job,
    result,
    say,
    seeded,
    spelled,
    turns,
)

ROOM = 2048
count = job().count
shares, scales = st.floats(0, 0.99), st.sampled_from([0.6, 1.0, 2.3])


def failing(request):
    raise TimeoutError


def wordy(request):
    """Runs over by a varying amount: sometimes it is cut, sometimes refused."""
    return "很长 words " * (len(spelled(request)) % 300)


ENGINES = {
    "trim": (TrimEngine(), failing),
    "good summariser": (SummarizeEngine(), lambda request: " ".join(sorted(facts(request)))),
    "failing summariser": (SummarizeEngine(), failing),
    "verbose summariser": (SummarizeEngine(), wordy),
}
each_engine = pytest.mark.parametrize("engine", ENGINES)
quick = settings(seeded, max_examples=50)


def shortened(engine, messages, budget, token_ratio=1.0):
    built_in, summariser = ENGINES[engine]
    asked = []

    async def run_task(key, request):
        asked.append(request)
        return summariser(request)

    work = Job(budget, token_ratio, run_task, task_room=ROOM)
    short = asyncio.run(built_in.compress(messages, work))
    assert len(asked) <= {"trim": 0, "failing summariser": 1}.get(engine, MOST_CALLS)
    for request in asked:
        assert_strict(request)
        assert work.count(request) + ROOM // 4 <= ROOM
    assert_strict(short)
    assert work.count(short) <= max(budget, work.count(protected(messages)))
    return short


def budget_for(messages, share, token_ratio=1.0):
    floor, whole = (job(token_ratio=token_ratio).count(each(messages)) for each in (protected, in_marked_order))
    assume(whole > floor)
    return floor + int((whole - floor) * share)


def assert_protected_parts_are_in(short, messages):
    question = [message for message in messages if message["role"] == "user"][-1:]
    for message in [*question, *(message for message in messages if message["role"] in ("system", "developer"))]:
        assert any(text_of(message) in text_of(kept) for kept in short)
    assert not facts([m for m in short if m["role"] == "system"]) & facts([m for m in messages if m["role"] == "tool"])


@each_engine
@quick
@given(histories(), shares, scales)
def test_the_result_fits_is_strict_and_keeps_what_is_protected(engine, messages, share, token_ratio):
    untouched, budget = copy.deepcopy(messages), budget_for(messages, share, token_ratio)
    short = shortened(engine, messages, budget, token_ratio)
    assert_protected_parts_are_in(short, messages)
    assert messages == untouched
    assert shortened(engine, untouched, budget, token_ratio) == short


@each_engine
@quick
@given(histories(images=False), shares)
def test_the_budget_is_used(engine, messages, share):
    budget, floor = budget_for(messages, share), count(protected(messages))
    assume(budget - floor >= 100)
    assert count(shortened(engine, messages, budget)) - floor >= 0.6 * (budget - floor)


@each_engine
@quick
@given(histories(), st.just([]) | histories(tidy=True, first_fact=500), shares | st.just(1), shares)
def test_a_second_run_protects_the_same_parts_with_at_most_one_digest(engine, earlier, later, first_share, share):
    messages = [*shortened(engine, earlier, budget_for(earlier, first_share)), *later]
    # A user message that was merged into the question is protected with it.
    neighbours = facts([message for message in earlier if message["role"] == "user"])
    before = facts(protected([*earlier, *later]))
    assert before <= facts(protected(messages)) <= before | neighbours
    short = shortened(engine, messages, budget_for(messages, share))
    assert_protected_parts_are_in(short, [*earlier, *later])
    assert spelled(short).count(HEADER.strip()) <= 1


@each_engine
@quick
@given(barely_valid, st.integers(0, 600))
def test_odd_input_still_gives_a_strict_history_that_fits(engine, messages, budget):
    assert_strict(shortened(engine, messages, budget))


LATE = {
    "an orphan's image": result("gone", [{"type": "text", "text": PROSE}, IMAGE]),
    "a giant orphan": result("gone", PROSE * 20),
    "an instruction": say("developer", "Use tabs."),
    "an instruction's image": say("developer", [IMAGE]),
    "an unknown role": say("narrator", "Later that day."),
}


@pytest.mark.parametrize("budget", [0, 60, 1500, 100_000])
@pytest.mark.parametrize("late", LATE.values(), ids=LATE)
def test_nothing_later_is_taken_for_the_question(late, budget):
    messages = [SYSTEM, *turns(range(9)), QUESTION, calling(call("a")), result("a", "ok"), late]
    again = protected(shortened("trim", messages, budget))
    assert list(map(parts_of, again)) == list(map(parts_of, protected(messages)))


def test_an_image_in_the_question_is_not_taken_for_an_orphans():
    question = say("user", [IMAGE, {"type": "text", "text": "What is this?"}])
    assert protected(in_marked_order([*turns([1]), result("gone", [IMAGE]), question])) == [question]


@pytest.mark.parametrize("last", [[], [say("assistant", "Well,")]])
def test_without_a_user_turn_the_protected_parts_are_still_the_floor(last):
    messages = [SYSTEM, calling(call("a")), result("a", PROSE), *last]
    floor = count(protected(messages))
    assert all(count(shortened("trim", messages, budget)) <= budget for budget in range(floor, floor + 20))
