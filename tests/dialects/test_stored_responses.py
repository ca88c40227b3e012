"""Stored responses, through the OpenAI SDK."""

import contextlib
import secrets
import signal
import sqlite3

import openai
import pytest

from tests.support.redis import Redis
from tests.support.simulator import TEXT, Answer, ToolCall

KEY = "the-clients-secret"
TOOLS = [{"type": "function", "name": "weather", "parameters": {"type": "object"}}]


@pytest.fixture(params=["file", "valkey"])
async def shared_state(request, tmp_path):
    if request.param == "file":
        yield str(tmp_path / "state.db")
        return
    server = await Redis(tmp_path).start()
    yield server.state
    await server.close()


async def ask(proxy, text, after=None, **fields):
    return await proxy.client.responses.create(model="m", input=text, previous_response_id=after and after.id, **fields)


async def is_gone(proxy, response):
    try:
        await ask(proxy, "And?", response)
    except openai.BadRequestError as error:
        return error.code == "previous_response_not_found"
    return False


def said_to(box):
    return [message["content"] for message in box.requests[-1].messages]


async def test_a_chain_passes_between_replicas_at_once(box, serve, shared_state):
    a = await box()
    replicas = [await serve(a, state=shared_state) for _ in range(2)]
    last = None
    for turn in range(40):
        last = await ask(replicas[turn % 2], f"Turn {turn}", last, instructions=f"Rule {turn}")
    assert said_to(a) == ["Rule 39", *(text for turn in range(40) for text in (f"Turn {turn}", TEXT))][:-1]
    await replicas[0].client.responses.delete(last.previous_response_id)
    assert await is_gone(replicas[1], last)


@pytest.mark.parametrize(("config", "lasts"), [({}, True), ({"state": "memory"}, False)])
async def test_a_response_is_saved_before_its_last_event(box, serve, config, lasts):
    proxy = await serve(await box(), **config)
    assert not await is_gone(proxy, await ask(proxy, "One"))
    async for event in await ask(proxy, "Two", stream=True):
        if event.type == "response.completed":
            proxy.signal(signal.SIGKILL)
            break
    await proxy.exited()
    await proxy.start()
    assert await is_gone(proxy, event.response) != lasts
    assert proxy.log.count("stored_responses_mb: 0") == 1 + lasts  # once for each run that saves one


async def test_items_are_found_by_reference_and_by_their_key_alone(box, serve):
    a = await box(answer=Answer("Looking.", tool_calls=[ToolCall("weather", "{}")]))
    proxy = await serve(a, api_keys={"ann": "anns-secret-key", "bob": "bobs-secret-key"})
    first = await ask(proxy, "Oslo?", tools=TOOLS)
    assert await proxy.client.responses.retrieve(first.id) == first
    [item] = (await proxy.client.responses.input_items.list(first.id)).data
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "Rain"}
    items = [*({"type": "item_reference", "id": each.id} for each in (item, *first.output)), result]
    await ask(proxy, items, tools=TOOLS)
    assert said_to(a) == ["Oslo?", "Looking.", "Rain"]

    bob = proxy.client.with_options(api_key="bobs-secret-key").responses
    for theirs in (bob.retrieve(first.id), bob.delete(first.id), bob.create(model="m", input=items)):
        with pytest.raises(openai.NotFoundError):
            await theirs


@pytest.mark.parametrize(("limit", "fields"), [(0, {}), (256, {"store": False})])
async def test_nothing_is_stored_where_either_side_says_so(box, serve, limit, fields):
    proxy = await serve(await box(), limits={"stored_responses_mb": limit})
    response = await ask(proxy, "One", **fields)
    assert (response.store, await is_gone(proxy, response), "was stored" in proxy.log) == (False, True, False)


async def test_the_oldest_go_at_the_limit(box, serve, shared_state):
    proxy = await serve(
        await box(models={"m": 10**6}), state=shared_state, limits={"stored_responses_mb": 1}, api_keys=[KEY]
    )
    responses = [await ask(proxy, secrets.token_urlsafe(150_000)) for _ in range(9)]
    found = [(await proxy.http.get(f"/v1/responses/{each.id}")).status_code for each in responses]
    assert (found[:2], found[-4:]) == ([404] * 2, [200] * 4)


async def test_text_leaves_the_file_with_a_delete_and_with_age(box, serve, tmp_path):
    file = tmp_path / "state.db"
    proxy = await serve(await box(), state=str(file))
    deleted, old = await ask(proxy, "Deleted"), await ask(proxy, "Old")
    await proxy.client.responses.delete(deleted.id)
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as db:
        assert db.execute("UPDATE records SET until = until - 30 * 86400 WHERE kind = 'response'").rowcount == 3
        assert await is_gone(proxy, old)
        await ask(proxy, "New")
        assert db.execute("SELECT count(*) FROM records WHERE kind = 'response'").fetchall() == [(3,)]


async def test_items_that_share_an_id_are_each_listed_once(box, serve):
    proxy = await serve(await box())
    ids = ["__fake_id__", "__fake_id__", "", "__fake_id__"]
    response = await ask(proxy, [{"id": each, "role": "user", "content": str(place)} for place, each in enumerate(ids)])
    said = []
    async for item in proxy.client.responses.input_items.list(response.id, limit=1, order="asc"):
        said.append(item.content[0].text)
        assert len(said) <= len(ids)
    assert said == ["0", "1", "2", "3"]


@pytest.mark.parametrize("item_id", ["", None, 3, ["a"]])
async def test_a_reference_with_an_odd_id_is_not_found(box, serve, item_id):
    with pytest.raises(openai.NotFoundError):
        await ask(await serve(await box()), [{"type": "item_reference", "id": item_id}])


async def test_bad_input_is_named(box, serve):
    proxy = await serve(await box(), api_keys=[KEY])
    stored = f"/v1/responses/{(await ask(proxy, 'One')).id}"
    for query in ("limit=0", "limit=x", "order=up", "after=nothing"):
        reply = await proxy.http.get(f"{stored}/input_items?{query}")
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, query.partition("=")[0])
    for path in ("/v1/responses", "/v1/responses/input_tokens"):
        reply = await proxy.http.post(path, json={"model": "m", "input": "a", "previous_response_id": 3})
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, "previous_response_id")
    assert (await proxy.http.get("/v1/responses/%00" + "x" * 5000)).json()["error"]["code"] == "not_found"
