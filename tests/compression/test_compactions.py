import asyncio
import copy
from weakref import WeakValueDictionary

import msgspec
import pytest
from hypothesis import given

from app.compression.compressor import Compressor
from app.compression.remembered import KEPT_FOR, RememberedHistory
from app.rewrite.compaction import TokenBudget
from app.rewrite.fingerprint import opening
from app.rewrite.prefix import split
from app.store.memory import MemoryStore
from engines.chat.roles import disorder
from engines.context.trim import TrimEngine
from tests.context.histories import histories
from tests.support.chat import chat_request, conversation

NEXT_TURN = [{"role": "assistant", "content": "She climbed."}, {"role": "user", "content": "And then?"}]
LONG = conversation(6000)


class Memory:
    def __init__(self):
        self.now, self.compressions = 0, 0
        self.store = MemoryStore(lambda: self.now)
        self.locks = WeakValueDictionary()

    async def compress(self, messages, job):
        self.compressions += 1
        return "trim", await TrimEngine().compress(messages, job)

    def compressor(self, messages, scope="key", **fields):
        chat = chat_request(messages, **fields)
        return Compressor(
            request=chat,
            engine="trim",
            run_engine=self.compress,
            run_task=None,
            remembered=RememberedHistory(self.store, self.locks, scope, chat),
        )

    async def shortened(self, messages, window=2000, token_ratio=1.0):
        short = await self.compressor(messages).compress(
            TokenBudget(route="m", window=window, window_is_guessed=False, token_ratio=token_ratio), None
        )
        return short and short.messages

    async def recalled(self, messages, scope="key", window=0):
        short = await self.compressor(messages, scope).reuse(lambda: window)
        return short and short.messages


@given(histories())
async def test_the_next_turn_gets_the_same_bytes(messages):
    memory, messages = Memory(), [*messages, NEXT_TURN[1]]
    short = await memory.shortened(messages, window=int(chat_request(messages).estimated_tokens * 0.7))
    later = await memory.recalled(copy.deepcopy(messages) + NEXT_TURN)
    assert msgspec.json.encode(later) == msgspec.json.encode(short and short + NEXT_TURN)
    assert short is None or disorder(later) is None


async def test_the_spelling_of_a_history_does_not_matter():
    memory = Memory()
    short = await memory.shortened(LONG)
    marked = [{**m, "content": [{"type": "text", "text": m["content"], "cache_control": {}}]} for m in LONG]
    assert (await memory.recalled(marked))[:-2] == [marked[0], *short[1:-2]]


async def test_a_reworded_question_reuses_it_but_an_edited_history_misses():
    memory = Memory()
    short = await memory.shortened(LONG)
    assert await memory.recalled(LONG[:-1] + NEXT_TURN[1:]) == short[:-1] + NEXT_TURN[1:]
    assert await memory.recalled([*LONG[:5], {"role": "user", "content": "edited"}, *LONG[6:]]) is None
    assert await memory.recalled(LONG[:-1]) is None


async def test_another_key_gets_nothing():
    memory = Memory()
    await memory.shortened(LONG)
    assert await memory.recalled(LONG, "another key") is None


async def test_it_is_made_once_when_requests_race():
    memory = Memory()
    first, second = await asyncio.gather(memory.shortened(LONG), memory.shortened(LONG))
    assert (first, memory.compressions) == (second, 1)


async def test_it_lasts_while_it_is_used():
    memory = Memory()
    await memory.shortened(LONG)
    for _ in range(2):
        memory.now += KEPT_FOR - 1
        assert await memory.recalled(LONG)
    memory.now += KEPT_FOR
    assert await memory.recalled(LONG) is None


@pytest.mark.parametrize("role", ["assistant", "system", "user"])
async def test_a_message_that_is_sent_for_one_turn_only_does_not_cost_it(role):
    memory, passing = Memory(), [{"role": role, "content": "Be brief:"}]
    short = await memory.shortened(LONG + passing)
    assert (await memory.recalled(LONG + NEXT_TURN + passing))[: len(short) - 2] == short[:-2]


async def test_one_made_for_a_small_window_is_not_forced_on_a_large_one():
    memory = Memory()
    await memory.shortened(LONG, window=2000)
    assert await memory.recalled(LONG, window=2500)
    assert await memory.recalled(LONG, window=5000) is None


async def test_a_summary_call_that_was_answered_is_not_made_again():
    history, answers = Memory().compressor(LONG).remembered, ["second", "first"]

    async def summarise():
        return answers.pop()

    assert [await history.once(NEXT_TURN, summarise) for _ in range(2)] == ["first", "first"]


async def test_a_long_user_message_just_before_the_question_is_cut():
    short = await Memory().shortened([{"role": "user", "content": "the tide " * 4000}, NEXT_TURN[1]])
    assert chat_request(short).estimated_tokens < 2000
    assert "And then?" in str(short[-1])


async def test_an_overflow_is_remembered_only_while_its_cause_stays_in_the_history():
    memory, earlier = Memory(), conversation(1200)[:-1]
    pasted = [*earlier, {"role": "user", "content": "31415 " * 300}]
    await memory.shortened(pasted, window=3000, token_ratio=1.6)
    assert (await memory.compressor(pasted + NEXT_TURN).reuse(lambda: 0)).proves_overflow
    taken_back = memory.compressor(earlier + NEXT_TURN[1:])
    recalled = await taken_back.reuse(lambda: 0)
    assert not recalled.proves_overflow
    await taken_back.confirm(recalled, 2.0)
    assert (await taken_back.reuse(lambda: 0)).proves_overflow


async def test_a_reworded_question_does_not_undo_a_large_overflow():
    memory, reworded = Memory(), [*LONG[:-1], {"role": "user", "content": "Why? " * 80}]
    await memory.shortened(LONG)
    assert (await memory.compressor(reworded).reuse(lambda: 0)).proves_overflow


def with_countdown(messages, left):
    system = {"role": "system", "content": f"Be brief.\n\n<total_tokens>{left} tokens left</total_tokens>"}
    return split([system, *messages]).joined()


PASTE = "the tide\n" * 4000
CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "look", "arguments": "{}"}}]}


@pytest.mark.parametrize("content", [PASTE, [{"type": "text", "text": PASTE}]], ids=["text", "parts"])
async def test_a_countdown_that_moves_on_does_not_cost_it(content):
    memory, turns = Memory(), [NEXT_TURN[1], CALL, {"role": "tool", "tool_call_id": "1", "content": content}]
    short = await memory.shortened(with_countdown(turns, 900))
    later = with_countdown(turns + NEXT_TURN, 800)
    assert await memory.recalled(later) == short + later[-2:]
    assert await memory.recalled(with_countdown(turns, 900)) == short
    assert await memory.recalled(with_countdown(turns, 700)) is None, "it would give the older count"


def test_a_first_turn_with_a_countdown_opens_as_the_second_does():
    first = NEXT_TURN[1:]
    assert opening(with_countdown(first, 900)) == opening(with_countdown(first + NEXT_TURN, 800))
