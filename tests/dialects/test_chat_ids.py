"""A chat client never gets an id twice, whatever the box sends."""

import json

import pytest
from msgspec.structs import replace

from app.api.dialects.chat import ChatDialect
from engines.inference.wire.shapes import whole_reply
from tests.support.chat import QUESTION


def calling(*ids):
    calls = [{"id": each, "type": "function", "function": {"name": "read", "arguments": "{}"}} for each in ids]
    return {"role": "assistant", "tool_calls": calls}


@pytest.mark.parametrize("form", ["relayed", "assembled", "streamed"])
def test_only_an_id_that_is_missing_or_taken_is_replaced(form):
    dialect = ChatDialect({"messages": [*QUESTION, calling("old"), {"role": "tool", "tool_call_id": "old"}]})
    choice = {"message": calling("new", "new", "old", None), "finish_reason": "tool_calls"}
    answer = whole_reply(json.dumps({"id": "chatcmpl-1", "choices": [choice]}).encode(), False)
    if form == "streamed":
        chunks = [json.loads(line.removeprefix(b"data: ")) for line in dialect.ending(answer).split(b"\n\n")[:4]]
        reply, calls = chunks[0], [chunk["choices"][0]["delta"]["tool_calls"][0] for chunk in chunks]
    else:
        answer = answer if form == "relayed" else replace(answer, original=None)
        reply = dialect.whole(answer)
        calls = reply["choices"][0]["message"]["tool_calls"]
    ids = [call["id"] for call in calls]
    assert (ids[0], len({*ids, "old", None})) == ("new", 6)
    assert reply["id"] != "chatcmpl-1"
