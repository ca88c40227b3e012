"""A summary is asked for after the turns that a box has cached."""

import pytest

from tests.support.chat import conversation
from tests.support.simulator import Answer, ToolCall

FITS = conversation(5000)
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
NOTES = "The tide tables for the northern harbour are right."


def summaries(box):
    return [request for request in box.requests if request.body.get("temperature") != 0.5]


def in_place(request):
    return request.body.get("temperature") != 0.5 and request.messages[0] == FITS[0]


def says(reply=None):
    def answer(request):
        if request.body.get("temperature") == 0.5:
            return Answer()
        return reply if reply and in_place(request) else Answer(NOTES)

    return answer


async def turn(proxy, messages):
    response = await proxy.chat(messages, temperature=0.5, tools=TOOLS)
    assert response.status_code == 200, response.text


async def overflow(proxy):
    await turn(proxy, conversation(7000))
    await turn(proxy, conversation(8400))


async def test_the_box_with_the_cache_reads_only_the_instruction(box, serve):
    a, b = [await box("llamacpp", {"m": 8000}, answer=says()) for _ in range(2)]
    await overflow(await serve(a, b))
    home, other = (a, b) if len(a.requests[0].messages) == len(conversation(7000)) else (b, a)
    [asked] = summaries(home)
    *prefix, closing = asked.messages
    assert len(prefix) > 10
    assert (prefix, asked.body["tools"]) == (home.requests[0].messages[: len(prefix)], TOOLS)
    assert "Write notes" in closing["content"]
    assert not summaries(other)
    assert any(NOTES in str(request.messages) for request in a.requests + b.requests)


async def test_a_second_summary_follows_the_remembered_compaction(box, serve):
    a = await box("llamacpp", {"m": 8000}, answer=says())
    proxy = await serve(a)
    for size in range(7000, 14000, 600):
        await turn(proxy, conversation(size))
    second = summaries(a)[1]
    earlier = a.requests[: a.requests.index(second)]
    assert NOTES in str(second.messages)
    assert any(each.messages[: len(second.messages) - 1] == second.messages[:-1] for each in earlier)


@pytest.mark.parametrize(
    "reply",
    [
        Answer("WRONG", tool_calls=[ToolCall("look", "{}")]),
        Answer('WRONG <tool_call>{"name": "other", "arguments": {}}</tool_call>'),
        Answer("<think>WRONG</think>"),
        Answer(FITS[2]["content"]),
    ],
)
async def test_a_reply_that_is_no_summary_gives_way_to_a_transcript(box, serve, reply):
    a = await box("llamacpp", {"m": 8000}, answer=says(reply))
    await overflow(await serve(a))
    assert in_place(summaries(a)[0])
    assert NOTES in str(a.requests[-1].messages)
    assert "WRONG" not in str(a.requests[-1].messages)


@pytest.mark.parametrize("earlier", [[], [conversation(400)]])
async def test_turns_that_no_box_has_read_go_as_a_transcript(box, serve, earlier):
    a = await box("llamacpp", {"m": 8000}, answer=says())
    proxy = await serve(a)
    for messages in [*earlier, conversation(8400)]:
        await turn(proxy, messages)
    assert summaries(a)
    assert not any(map(in_place, a.requests))


async def test_a_configured_summariser_is_still_used(box, serve):
    a, b = await box("llamacpp", {"m": 8000}), await box("llamacpp", {"n": 8000}, answer=says())
    await overflow(await serve(a, b, tasks={"compression": {"model": "b/n"}}))
    assert not summaries(a)
    assert not any(map(in_place, b.requests))
    assert NOTES in str(a.requests[-1].messages)
