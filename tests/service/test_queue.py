import asyncio

from app.scheduling.fair_queue import MAX_WAITING
from tests.support.chat import QUESTION
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import Frozen


async def test_a_full_queue_is_a_503_and_those_who_hang_up_leave_it(box, serve):
    a = await box("omlx")
    a.fail(Frozen())
    proxy = await serve(backends={"a": backend(a, max_concurrency=1)})
    body = b'{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'
    request = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )
    writers = [(await asyncio.open_connection("127.0.0.1", proxy.port))[1] for _ in range(MAX_WAITING + 1)]
    for writer in writers:
        writer.write(request)

    async def waiting(count):
        return await proxy.metric("backend_waiting") == count

    await eventually(lambda: waiting(MAX_WAITING))
    refused = await proxy.chat()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "15")
    for writer in writers[1:]:
        writer.close()
    await eventually(lambda: waiting(0))
    writers[0].close()
    assert (await proxy.chat(QUESTION)).status_code == 200
    assert len(a.requests) == 2
