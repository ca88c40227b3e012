"""A real model's loop, a real full window, and a reply that is assembled from a real stream."""

import pytest

from tests.real.test_recovery import CAPITAL, prompt_tokens
from tests.support.chat import conversation
from tests.support.process import eventually

RUT = "The keeper checked the lamp, and then the keeper checked the lamp again. "
IN_A_RUT = [{"role": "user", "content": "Tell me about the night."}, {"role": "assistant", "content": RUT * 3 + "The"}]


async def test_a_loop_is_stopped_and_the_box_freed(llama, serve):
    server = await llama("-np", 1, window=8192)
    proxy = await serve(server, stream={"resume": False})  # or it would go on, and fall into the rut again
    proxy.http.timeout = 600
    streamed = await proxy.stream(IN_A_RUT, "smol", temperature=0, max_tokens=7000)
    assert (len(streamed.text) < 600, streamed.finish_reasons) == (True, [])
    assert "cause=loop" in proxy.log

    async def freed():
        [slot] = (await server.http.get("/slots")).json()
        return not slot["is_processing"] and slot

    assert (await eventually(freed))["next_token"][0]["n_decoded"] < 2000


async def test_a_prompt_that_just_fits_gets_a_whole_answer(llama, serve):
    server = await llama("-np", 1, window=1024)
    system, *turns = conversation(900)[:-1]
    spare = 1024 - 4 - await prompt_tokens(server, [system, *turns, *CAPITAL])
    turns[0] = {"role": "user", "content": turns[0]["content"] + " tide" * spare}
    body = {"model": "smol", "messages": [system, *turns, *CAPITAL], "temperature": 0, "max_tokens": 200}
    direct = (await server.http.post("/v1/chat/completions", json=body)).json()["choices"][0]
    assert direct["finish_reason"] == "length"

    streamed = await (await serve(server, compression="trim")).stream(**body)
    assert (streamed.finish_reasons, "Paris" in streamed.text) == (["stop"], True), streamed


@pytest.mark.parametrize(
    "fields", [{}, {"logprobs": True}, {"messages": [*CAPITAL, {"role": "assistant", "content": "It is"}]}]
)
async def test_a_whole_reply_is_what_the_server_would_have_sent(llama, serve, fields):
    server = await llama()
    body = {"model": "smol", "messages": CAPITAL, "temperature": 0, "max_tokens": 8, "cache_prompt": False} | fields
    direct = (await server.http.post("/v1/chat/completions", json=body)).json()
    through = (await (await serve(server)).chat(**body)).json()
    assert (through.keys(), through["timings"].keys()) == (direct.keys(), direct["timings"].keys())
    assert through["usage"] == direct["usage"]
    [ours], [theirs] = through["choices"], direct["choices"]
    assert (ours["message"], ours["finish_reason"]) == (theirs["message"], theirs["finish_reason"])
    assert ours.get("logprobs") == theirs.get("logprobs")
