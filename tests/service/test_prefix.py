"""The prefix that a backend sees from turn to turn, through a real proxy."""

import pytest

from tests.core.test_prefix import ASK, LEFT, said, tools


def turn(path, left, names, turns):
    system, names = f"Be brief.\n\n<total_tokens>{left} tokens left</total_tokens>", list(names)
    if path == "messages":
        offered = [{"name": name, "input_schema": {"type": "object"}} for name in names]
        return {"system": system, "messages": turns, "tools": offered, "max_tokens": 99}
    if path == "responses":
        offered = [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in names]
        return {"instructions": system, "input": turns, "tools": offered}
    return {"messages": [said("system", system), *turns], "tools": tools(names)}


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
async def test_the_second_turn_starts_as_the_first_did(box, serve, path):
    a = await box()
    proxy, told = await serve(a), []
    for left, names, turns in [(950, "bca", [ASK]), (900, "dabc", [ASK, said("assistant", "Ok."), ASK])]:
        reply = await proxy.http.post(f"/v1/{path}", json={"model": "m", **turn(path, left, names, turns)})
        told.append(reply.raise_for_status().headers["x-failwise-repaired"])
    sent = a.requests[-1].body
    assert told == ["moved_fragment", "tool_order, moved_fragment"]
    assert [tool["function"]["name"] for tool in sent["tools"]] == list("bcad")
    assert [each["content"] for each in sent["messages"]] == ["Be brief.", "Go.", "Ok.", f"Go.\n\n{LEFT}"]


async def test_each_key_has_its_own_order(box, serve):
    a = await box()
    proxy = await serve(a, api_keys=["first-key", "second-key"])
    for key, names in [("first-key", "ab"), ("second-key", "ba"), ("first-key", "ab")]:
        headers = {"authorization": f"Bearer {key}", "x-session-id": "same"}
        reply = await proxy.chat(tools=tools(names), headers=headers)
        assert (a.requests[-1].body["tools"], reply.headers.get("x-failwise-repaired")) == (tools(names), None)


async def test_it_can_be_turned_off(box, serve):
    a = await box()
    proxy = await serve(a, models={"m": {"keep_prefix": False}})
    for names in ("ab", "ba"):
        body = turn("chat/completions", 900, names, [ASK])
        reply = await proxy.chat(**body)
        assert (a.requests[-1].body, reply.headers.get("x-failwise-repaired")) == ({"model": "m", **body}, None)
