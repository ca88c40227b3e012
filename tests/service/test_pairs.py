"""A fault beside something else: an edit of the config, a queue, an outage, or a shortage of failwise's own."""

import asyncio
import re
import signal

import psutil
import pytest

from tests.support.chat import conversation, error
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import TEXT, Answer, Cut, Frozen, MemoryRefusal, Reply, Stall

PATIENT = {"deadline": 30, "backoff": 0.1}


@pytest.mark.parametrize("messages", [conversation(200), conversation(6000)], ids=["waiting", "to-be-summarised"])
async def test_an_edit_does_not_make_a_clients_name_into_backend_and_model(box, serve, messages):
    local, cloud = await box("omlx", {"openai/oss": 4096}), await box("llamacpp", {"oss": 8192})
    local.fail(MemoryRefusal(), times=None)
    outside = {"openai": backend(cloud, discover=False)}
    proxy = await serve(local, backends=outside, retry=PATIENT)
    asking = asyncio.create_task(proxy.chat(messages, model="openai/oss"))
    await eventually(lambda: local.requests)
    await proxy.edit({"backends": outside, "retry": PATIENT})
    assert ((await asking).status_code != 200, cloud.requests) == (True, [])


async def test_the_keys_of_both_configs_stay_masked(box, serve):
    a = await box("llamacpp")
    a.fail(error(503, "the workers for old-secret-word and for new-secret-word are busy"), times=None)
    proxy = await serve(backends={"a": backend(a, api_key="old-secret-word")}, retry=PATIENT)
    asking = asyncio.create_task(proxy.chat())
    await eventually(lambda: a.requests)
    await proxy.edit({"backends": {"a": backend(a, api_key="new-secret-word")}, "retry": PATIENT})
    await eventually(lambda: "attempt=" in proxy.log.rpartition("config reloaded")[2])
    a.heal()
    assert (await asking).status_code == 200
    assert "secret-word" not in proxy.log.rpartition("config reloaded")[2]


async def test_a_queued_request_moves_to_a_box_that_an_edit_adds(box, serve):
    a, b = await box("omlx"), await box("omlx")
    a.fail(Frozen())
    first, rare_probes = {"a": backend(a, max_concurrency=1)}, {"interval": 600}
    proxy = await serve(backends=first, health=rare_probes)
    stuck = asyncio.create_task(proxy.chat())
    await eventually(lambda: a.requests)
    waiting = asyncio.create_task(proxy.chat())
    await eventually(lambda: proxy.metric("backend_waiting"))
    await proxy.edit({"backends": first | {"b": backend(b)}, "health": rare_probes})
    assert (await waiting).headers["x-failwise-backend"] == "b"
    stuck.cancel()


async def test_half_an_answer_goes_on_before_later_arrivals(box, serve):
    a = await box("llamacpp")
    a.fail(Stall(12))
    proxy = await serve(backends={"a": backend(a, max_concurrency=1)}, timeouts={"silence": 1})
    streaming = asyncio.create_task(proxy.stream())
    await eventually(lambda: a.requests)
    await asyncio.gather(proxy.chat(), proxy.chat())
    assert (await streaming).text == TEXT
    assert [request.messages[-1]["role"] for request in a.requests] == ["user", "assistant", "user", "user"]


async def test_a_thinking_answer_goes_back_to_omlx_as_its_template_would_trim_it(box, serve):
    a = await box("omlx", answer=Answer(["\n\n", "It", " was", " late", " and", " cold"], reasoning="\nLet me see.\n"))
    a.fail(Cut(9))
    await (await serve(a)).stream()
    begun = a.requests[1].messages[-1]
    assert (begun["reasoning_content"], begun["content"][:2]) == ("Let me see.", "It")


async def test_a_request_that_a_box_held_and_dropped_is_not_sent_again_unseen(box, serve):
    a, b = await box("omlx"), await box("omlx")
    proxy = await serve(a, b)
    await proxy.chat()
    a.fail(Frozen())
    asking = asyncio.create_task(proxy.chat())
    await eventually(lambda: len(a.requests) == 2)
    await asyncio.sleep(0.8)
    await a.stop()
    assert ((await asking).headers["x-failwise-attempts"], "rule=dropped" in proxy.log) == ("2", True)


async def test_a_long_outage_is_told_after_one_try_and_the_message_ends_with_the_id(box, serve):
    a = await box()
    proxy = await serve(a)
    await a.stop()
    first, second = await proxy.chat(), await proxy.chat()
    assert int(first.headers["x-failwise-attempts"]) > 2
    assert (second.status_code, second.headers["x-failwise-attempts"]) == (first.status_code, "1")
    assert second.json()["error"]["message"].endswith(second.headers["x-request-id"])
    assert not re.search(r"\d{3}", second.headers["x-request-id"]), "a client could take it for a status"
    await a.start()
    assert (await proxy.chat()).status_code == 200


async def test_requests_beyond_the_limit_are_refused_before_their_bodies_are_read(box, serve):
    a = await box()
    a.fail(Frozen())
    proxy = await serve(a, limits={"max_requests": 1})
    stuck = asyncio.create_task(proxy.chat())
    await eventually(lambda: a.requests)
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
    writer.write(b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n")
    head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 10)
    assert head.startswith(b"HTTP/1.1 503") and b"retry-after" in head
    writer.close()
    stuck.cancel()
    await eventually(lambda: proxy.metric("requests_total", outcome="cancelled"))
    assert (await proxy.chat()).status_code == 200


async def test_a_pause_of_failwise_is_no_silence_of_the_box(box, serve):
    a = await box("llamacpp")
    a.fail(Stall(4, seconds=3.3))
    proxy = await serve(a, timeouts={"silence": 2})
    streaming = asyncio.create_task(proxy.stream())
    await eventually(lambda: a.requests)
    await asyncio.sleep(0.3)
    proxy.signal(signal.SIGSTOP)
    await asyncio.sleep(2.8)
    proxy.signal(signal.SIGCONT)
    assert ((await streaming).text, len(a.requests)) == (TEXT, 1)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="only Linux can limit another process")
async def test_a_lack_of_file_descriptors_blames_no_box(box, serve):
    a = await box("llamacpp")
    proxy = await serve(a)
    await proxy.chat(), await proxy.metric("backend_up")  # whatever is imported late has been
    process = psutil.Process(proxy.process.pid)
    limits = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    await a.stop()  # which closes the connections that failwise has to it
    await a.start()
    await asyncio.sleep(0.1)
    refused = await proxy.chat()
    process.rlimit(psutil.RLIMIT_NOFILE, limits)
    assert (refused.status_code, "rule=no-sockets" in proxy.log, "backend down" in proxy.log) == (503, True, False)
    assert await proxy.metric("failures_total") == 0


async def test_one_clients_dense_prompt_does_not_get_anothers_shortened(box, serve):
    a = await box("generic", {"m": 10**6})
    usage = {"prompt_tokens": 3500, "completion_tokens": 1}
    a.fail(Reply(200, {"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}], "usage": usage}))
    proxy = await serve(a, api_keys=["one", "two"], models={"m": {"context_window": 4096}})
    await proxy.chat(conversation(800))
    fits = conversation(2400)
    await proxy.chat(fits, headers={"Authorization": "Bearer two"})
    assert a.requests[-1].messages == fits


async def test_news_of_another_box_does_not_use_up_a_requests_rounds(box, serve):
    a, other = await box(), await box(models={"x": 4096})
    a.fail(error(503, "busy"))
    proxy = await serve(a, other, retry={"backoff": 600, "deadline": 900})
    asking = asyncio.create_task(proxy.chat())
    await eventually(lambda: "then=wait" in proxy.log)
    other.models["y"] = other.models["x"]
    await eventually(lambda: "y (4096)" in proxy.log)
    await proxy.chat(model="y")
    assert len(a.requests) == 1
    asking.cancel()


async def test_a_wrong_method_on_a_route_that_needs_no_key_is_a_405(box, serve):
    proxy = await serve(await box(), api_keys=["secret"])
    replies = [await proxy.http.options(path, headers={"Authorization": ""}) for path in ("/health", "/", "/status")]
    assert [reply.status_code for reply in replies] == [405, 405, 401]
