"""Each of these spoils one box only: the request is answered by the other."""

import gzip
import json

import psutil

from tests.support.chat import answer, error
from tests.support.process import eventually
from tests.support.simulator import TEXT, Raw, Reply
from tests.support.wire import DONE, STOP, delta, event

SSE, JSON = {"Content-Type": "text/event-stream"}, {"Content-Type": "application/json"}
BOMB = gzip.compress(b" " * 2**27, compresslevel=1)


def endless(first, repeated):
    async def body():
        yield first
        while True:
            yield repeated * (2**16 // len(repeated))

    return body


HOSTILE = {
    "an endless error": Reply(500, endless(b'{"error": "', b"x"), JSON),
    "an endless reply": Reply(200, endless(b" ", b" "), JSON),
    "an endless line": Reply(200, endless(b"data: ", b"x"), SSE),
    "an endless event": Reply(200, endless(b"data: x\n", b"data: x\n"), SSE),
    "endless comments": Reply(200, endless(b":\n", b": still here, and nothing to say\n\n"), SSE),
    "endless empty chunks": Reply(200, endless(b":\n", delta(content="")), SSE),
    "an endless tool call": Reply(
        200, endless(b":\n", delta(tool_calls=[{"function": {"arguments": "x" * 999}}])), SSE
    ),
    "endless blanks with luggage": Reply(200, endless(b":\n", delta(content=" ", luggage="x" * 60_000)), SSE),
    "countless choices": Reply(200, {"choices": [{"text": "x", "finish_reason": "stop"}] * 5000}),
    "a gzip bomb": Reply(200, BOMB, JSON | {"Content-Encoding": "gzip"}),
    "a gzip bomb as an error": Reply(500, BOMB, JSON | {"Content-Encoding": "gzip"}),
    "null": Reply(200, b"null", JSON),
    "no choices": Reply(200, {"choices": []}),
    "a web page": Reply(200, "<html><script>alert(1)</script></html>", {"Content-Type": "text/html"}),
    "deep nesting": Reply(200, b'{"choices": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", JSON),
    "the wrong shape": Reply(200, event({"choices": [{"delta": "x"}]}) + STOP, SSE),
    "a wild index": Reply(200, delta(index=10**30, content="x") + STOP, SSE),
    "invalid UTF-8": Reply(200, b'data: {"choices": [{"delta": {"content": "\xff\xfe"}}]}\n\n' + STOP, SSE),
    "a bare [DONE]": Reply(200, DONE, SSE),
    "a Retry-After of a year": error(429, "Rate limit reached", {"Retry-After": "31536000"}),
    "not HTTP": Raw(b"SSH-2.0-OpenSSH\r\n\r\n"),
    "a status line that is not UTF-8": Raw(b"HTTP/1.1 500 \xff\xfe\r\nContent-Length: 0\r\n\r\n"),
    "a giant header": Raw(b"HTTP/1.1 200 OK\r\nX: " + b"x" * 2**20),
    "broken chunking": Raw(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"),
}


async def test_a_hostile_reply_costs_bounded_memory_and_the_other_box_answers(box, serve):
    names = [f"m{n}" for n in range(2 * len(HOSTILE))]  # a model each, so that none is set aside
    bad, good = (await box("llamacpp", dict.fromkeys(names, 8192))), await box("llamacpp", dict.fromkeys(names, 8192))
    proxy = await serve(bad, good)
    process = psutil.Process(proxy.process.pid)
    before = process.memory_info().rss
    for name, fault in HOSTILE.items():
        for stream in (False, True):
            model = names.pop()
            bad.fail(fault, times=None, when=lambda request, model=model: request.model == model)
            text, headers = await answer(proxy, stream, model=model)
            assert (text, headers["x-failwise-backend"], headers["x-failwise-attempts"]) == (TEXT, "b", "2"), name
            assert process.memory_info().rss - before < 100 * 2**20, name
    await eventually(lambda: bad.active == 0)
    assert "crashed" not in proxy.log


async def test_a_final_error_survives_whatever_the_backend_said(box, serve):
    a = await box()
    proxy = await serve(a)
    a.fail(error(429, "Rate limit reached", {"Retry-After": "9" * 400}))
    limited = await proxy.chat()
    assert limited.status_code == 200 or int(limited.headers["retry-after"]) <= 60
    a.fail(Reply(400, json.dumps({"error": {"message": "Invalid schema \ud83d\x00\n"}}), JSON))
    assert (await proxy.chat()).json()["error"]["message"].startswith("Invalid schema")


async def test_nonsense_in_discovery_spoils_that_box_only(box, serve):
    good = await box("omlx")
    pages = [
        Reply(200, endless(b'{"data": [', b"{},"), JSON),
        Reply(200, {"data": [{"id": "x" * 10**6}, {"id": "\n"}, 7, {"id": "odd", "max_model_len": -1}]}),
        Reply(200, {"data": {"id": "m"}}),
        Reply(200, BOMB, {"Content-Encoding": "gzip"}),
    ]
    others = [await box() for _ in pages]
    for other, page in zip(others, pages, strict=True):
        other.overrides["/v1/models"] = page
    proxy = await serve(*others, good, health={"interval": 5})
    assert (await answer(proxy, False))[1]["x-failwise-backend"] == "e"
    assert [model["id"] for model in (await proxy.http.get("/v1/models")).json()["data"]] == ["odd", "m"]
    assert "crashed" not in proxy.log


async def test_embeddings_without_a_vector_for_each_input_go_elsewhere(box, serve):
    lists = [[None], [0] * 10**6, [{}] * 10**6, [{"embedding": None}], [{"embedding": []}], [{"index": 0}]]
    models = {f"m{n}": 8192 for n in range(len(lists))}
    bad = await box(models=models)
    proxy = await serve(bad, await box(models=models))
    for model, data in zip(models, lists, strict=True):
        bad.fail(Reply(200, {"data": data}))
        reply = await proxy.http.post("/v1/embeddings", json={"model": model, "input": "tide"})
        assert (reply.status_code, reply.headers["x-failwise-backend"]) == (200, "b")
