import asyncio
import contextlib
import json
import sys

import psutil
import pytest

from tests.support.chat import QUESTION
from tests.support.process import ROOT, eventually
from tests.support.simulator import Reply
from tests.support.wire import said

IMPATIENT = """
import sys, app.cli, app.server.uvicorn as connection, app.api.exchange as client
connection.CHECK_EVERY, connection.MAX_IDLE, connection.MAX_STUCK = 0.2, 1, 2
client.BODY_PAUSE, client.BODY_TIME = 1, 2
sys.exit(app.cli.main())
"""
POST = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


def request(*headers, **fields):
    body = json.dumps({"model": "m", "messages": QUESTION, **fields}).encode()
    return POST + b"".join(line + b"\r\n" for line in headers) + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


@pytest.fixture
def impatient(serve):
    return lambda *boxes, **config: serve(
        *boxes, command=[sys.executable, "-c", IMPATIENT], env={"PYTHONPATH": str(ROOT)}, **config
    )


async def until_cut_off(proxy, first, repeated, pause):
    """Sends without end, and gives whatever was replied before the connection closed."""
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
    replied = asyncio.create_task(reader.read(4096))
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        writer.write(first)
        while not reader.at_eof():
            writer.write(repeated)
            await writer.drain()
            await asyncio.sleep(pause)
    with contextlib.suppress(ConnectionError):
        return await replied
    return b""


async def test_a_request_that_never_ends_is_cut_off(box, impatient):
    a = await box()
    proxy = await impatient(a, limits={"max_body_mb": 1})
    attacks = [
        until_cut_off(proxy, CHUNKED, b"1\r\n \r\n", 0.1),
        until_cut_off(proxy, CHUNKED, b"10000\r\n%b\r\n" % (b" " * 2**16), 0.01),
        until_cut_off(proxy, CHUNKED + b"0\r\n", b"X: %b\r\n" % (b"y" * 2**16), 0.01),
        until_cut_off(proxy, b"", b"", 0.1),
        until_cut_off(proxy, POST, b"X: y\r\n", 0.1),
        until_cut_off(proxy, POST + b"X: ", b"y" * 2**16, 0.01),
    ]
    trickled, endless, trailers, *_ = await asyncio.wait_for(asyncio.gather(*attacks), 30)
    assert (trickled[9:12], endless[9:12], a.requests) == (b"408", b"413", [])
    assert trailers[9:12] in (b"400", b""), "it was left to run into the time limit"
    assert (await proxy.chat()).status_code == 200


async def test_a_reader_that_stops_is_not_buffered_for_and_frees_the_box(box, impatient):
    a, sent = await box(), [0]

    async def flood():
        while True:
            sent[0] += 1
            yield said(" " + " ".join(f"word{sent[0]}x{n}" for n in range(1400)))

    a.fail(Reply(200, flood, {"Content-Type": "text/event-stream"}))
    proxy = await impatient(a, timeouts={"silence": 0.5})
    process = psutil.Process(proxy.process.pid)
    before = process.memory_info().rss
    _, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
    writer.transport.pause_reading()
    writer.write(request(stream=True))
    await eventually(lambda: a.requests and a.requests[0].hung_up)
    assert process.memory_info().rss - before < 64 * 2**20
    assert await eventually(lambda: proxy.metric("requests_total", outcome="cancelled")) == 1
    assert await proxy.metric("failures_total") == 0, "the box was blamed for a slow client"
    writer.close()


async def test_odd_text_stays_text(box, serve):
    a = await box()
    proxy = await serve(a)

    def post(**fields):
        return proxy.http.post("/v1/chat/completions", content=json.dumps({"model": "m", **fields}))

    assert (await post(messages=[{"role": "user", "content": "cut \ud83d, whole 🙂, \\ud83d"}])).status_code == 200
    assert a.requests[0].messages[0]["content"] == "cut \ufffd, whole 🙂, \\ud83d"
    assert (await post(model="m\r\nx-evil: 1\x1b[2J\ud83d", messages=QUESTION)).status_code == 404
    assert (await post(messages=[{}] * 50_001)).json()["error"]["param"] == "messages"
    process = psutil.Process(proxy.process.pid)
    before = process.memory_info().rss
    assert (await proxy.http.post("/v1/chat/completions", content=b'{"model":"' + b"\\" * 2**23)).status_code == 400
    assert process.memory_info().rss - before < 64 * 2**20
    assert "values" in (await post(messages=QUESTION, junk=[[]] * 2_000_001)).text

    for header, statuses in [
        (b"X-Failwise-Conversation-Id: \xff\xfe\t\x85", [b"200"]),
        (b"X-Failwise-Conversation-Id: a\x00b\x1b", [b"200", b"400"]),
        (b"Origin: \xff\xc2\x85", [b"403"]),
        (b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c", [b"200"]),
    ]:
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
        writer.write(request(header))
        assert (await reader.readline())[9:12] in statuses, header
        writer.close()
    assert all(line.isprintable() for line in proxy.log.split("\n"))
    assert "evil" not in proxy.log + (await proxy.http.get("/metrics")).text
