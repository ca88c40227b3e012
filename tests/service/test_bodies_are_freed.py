"""However a request ends, its body is freed at once, and does not wait in a reference cycle for the collector."""

import asyncio
import contextlib
import gc
import json
import tracemalloc

import pytest

from app.config import Config
from app.fleet.fleet import Fleet
from app.server.uvicorn import Server, listen_on
from app.service import Service
from tests.support.process import eventually
from tests.support.simulator import Abort, Cut, Frozen, Garbage, MemoryRefusal, Model, Raw, Stall

SIZE = 2 * 2**20
IMAGE = {"type": "image_url", "image_url": {"url": "A" * SIZE}}
ENDINGS = {
    "answered": {},
    "timed out": {"fault": Frozen()},
    "stalled": {"fault": Stall(6)},
    "refused": {"fault": MemoryRefusal()},
    "aborted": {"fault": Abort(6)},
    "cut": {"fault": Cut(6)},
    "garbled": {"fault": Garbage(6)},
    "closed": {"fault": Raw()},
    "not http": {"fault": Raw(b"hello\r\n\r\n")},
    "box is off": {"is_off": True},
    "hung up": {"fault": Frozen(), "hangs_up": True},
    "unknown model": {"fields": {"model": "other"}},
    "malformed": {"fields": {"tools": 7}},
}


@contextlib.asynccontextmanager
async def serving(box):
    timeouts = {"output": 0.3, "silence": 0.2}
    settings = {"listen": "127.0.0.1:0", "backends": {"a": box.url}, "retry": {"deadline": 0}, "timeouts": timeouts}
    service = Service(Fleet(Config.model_validate(settings)))
    server, listener = Server(service), listen_on(service.config.listen)
    async with server.lifespan():
        await service.fleet.wait_until_probed()
        server.config.load()
        state = {"config": server.config, "server_state": server.server_state, "app_state": {}}
        loop = asyncio.get_running_loop()
        async with await loop.create_server(lambda: server.config.http_protocol_class(**state), sock=listener):
            yield service, listener.getsockname()[1]


@pytest.fixture
def bodies_held(caplog):
    """Those of large blocks that were made under its request path, as the box is in this process too."""
    caplog.set_level("CRITICAL", "failwise")  # pytest keeps log records
    gc.disable()
    tracemalloc.start(3)

    def held():
        large = (trace for trace in tracemalloc.take_snapshot().traces if trace.size >= SIZE)
        return [trace.traceback[-1] for trace in large if any(map(is_ours, trace.traceback))]

    def is_ours(frame):
        return "/app/api/" in frame.filename or "/app/upstream/" in frame.filename

    yield held
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
async def test_no_body_outlives_its_request(box, bodies_held, ending):
    a = await box("omlx", {"m": Model(sees=True)})
    async with serving(a) as (service, port):
        if "fault" in ending:
            a.fail(ending["fault"], times=None)
        if ending.get("is_off"):
            await a.stop()
        fields = {"model": "m", "stream": True, "messages": [{"role": "user", "content": [IMAGE]}]}
        body = json.dumps(fields | ending.get("fields", {})).encode()
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        if ending.get("hangs_up"):
            await eventually(lambda: a.requests)
            assert bodies_held()
        else:
            await reader.read()
        writer.close()
        await eventually(lambda: not service.requests_with_clients)
        await asyncio.sleep(0.05)
        assert bodies_held() == []
