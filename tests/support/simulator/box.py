"""One simulated box: its settings, its life on a port, and the path of a request through it."""

import asyncio
import contextlib
import json
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Self

from aiohttp import web

from tests.support.simulator import one_shot
from tests.support.simulator.answer import Answer
from tests.support.simulator.completion import Completion
from tests.support.simulator.engines import ENGINES
from tests.support.simulator.faults import (
    Abort,
    Break,
    ErrorIn200,
    Fault,
    Frozen,
    MemoryRefusal,
    Raw,
    Reply,
    Script,
    SlowPrefill,
)
from tests.support.simulator.prompt import count_tokens, template_complaint
from tests.support.simulator.settings import Settings
from tests.support.simulator.state import Json, Model, Received
from tests.support.simulator.wire import Wire

INFERENCE_PATHS = ("/v1/chat/completions", "/v1/completions", *one_shot.ROUTES)
MAX_BODY_BYTES = 512 * 2**20


class Box(Settings):
    """An inference server on a free loopback port. Every public attribute may be changed while it runs."""

    def __init__(
        self,
        engine: str = "generic",
        models: Mapping[str, int | Model] | None = None,
        *,
        key: str | None = None,
        answer: Answer | Callable[[Received], Answer] | None = None,
        history: int = 1000,
    ) -> None:
        self.engine = ENGINES[engine](self)
        served = {
            name: model if isinstance(model, Model) else Model(model, loaded=not self.engine.starts_cold)
            for name, model in ({"m": 8192} if models is None else models).items()
        }
        super().__init__(served, answer or Answer())
        self.key = key
        self.strict = True  # the chat template refuses roles out of order
        self.slots: contextlib.AbstractAsyncContextManager[object] = contextlib.nullcontext()  # or a semaphore
        self.load_time = 0.0  # seconds to load a cold model
        self.overrides: dict[str, Reply] = {}  # by path, for the routes that are not inference
        self.requests: list[Received] = []  # inference, the latest `history` of them
        self.probes: list[Received] = []  # everything else
        self.active = self.peak = self.port = 0
        self._history = history
        self._script = Script()
        self._awake = asyncio.Event()
        self._awake.set()
        self._runner: web.ServerRunner | None = None
        self._connections: weakref.WeakSet[asyncio.Transport] = weakref.WeakSet()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def fail(self, fault: Fault, times: int | None = 1, when: Callable[[Received], bool] | None = None) -> None:
        """Meet the next `times` inference requests that satisfy `when` with this fault; with None, all of them."""
        self._script.add(fault, times, when)

    def heal(self) -> None:
        self._script.clear()
        self._awake.set()

    def freeze(self) -> None:
        """Accept connections and answer no new request, not even a probe, until `heal`."""
        self._awake.clear()

    async def start(self) -> Self:
        """Listen, on the same port as before if there was one."""
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self) -> None:
        """Die like a killed process: open connections drop, and new ones are refused."""
        runner, self._runner = self._runner, None
        if runner:
            for transport in list(self._connections):
                if not transport.is_closing():
                    transport.abort()
            await runner.cleanup()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        request = await self._receive(http.clone(client_max_size=MAX_BODY_BYTES))
        is_inference = request.method == "POST" and request.path in INFERENCE_PATHS
        log = self.requests if is_inference else self.probes
        log.append(request)
        del log[: max(0, len(log) - self._history)]
        wire = Wire(http, {"Server": self.engine.server})
        try:
            await self._awake.wait()
            if not self._is_authorized(request):
                await wire.reply(self.engine.error(401, "Invalid API key"))
            elif is_inference:
                async with self.slots:
                    await self._infer(request, wire)
            else:
                await wire.reply(self.overrides.get(request.path) or self.engine.side_route(request))
        except ConnectionError:
            pass  # noted below, like the cancellation that a hang-up more often brings
        finally:
            request.hung_up = not wire.finished and self._runner is not None
        return wire.response

    async def _receive(self, http: web.BaseRequest) -> Received:
        reused = http.transport in self._connections
        if http.transport:
            self._connections.add(http.transport)
        raw, body = await _read_body(http)
        return Received(http.method, http.path, http.query, http.headers, raw, body, reused)

    def _is_authorized(self, request: Received) -> bool:
        offered = (request.headers.get("Authorization", "").removeprefix("Bearer "), request.headers.get("x-api-key"))
        return self.key is None or self.key in offered or request.path in self.engine.open_paths

    async def _infer(self, request: Received, wire: Wire) -> None:
        request.tokens = count_tokens(request.body, self.chars_per_token)
        with self._running(self.models.get(self.engine.resolve(request.model))):
            match fault := self._script.take(request):
                case Reply():
                    await wire.reply(fault)
                case MemoryRefusal():
                    await wire.reply(Reply(self.engine.memory_status, self.engine.memory_error()))
                case Raw():
                    wire.close(fault.data)
                case Frozen():
                    await asyncio.Event().wait()
                case _:
                    await self._serve(request, wire, fault)

    async def _serve(self, request: Received, wire: Wire, fault: Fault | None) -> None:
        name = self.engine.resolve(request.model)
        if name not in self.models:
            await wire.reply(self.engine.unknown_model(name))
        elif refusal := await self._admit(request, self.models[name]):
            await wire.reply(refusal)
        elif request.path in one_shot.ROUTES:
            await self._serve_one_shot(one_shot.ROUTES[request.path](request, name), wire, fault)
        else:
            await Completion(self, self.engine, request, name, wire).play(fault)

    async def _admit(self, request: Received, model: Model) -> Reply | None:
        if not model.loaded:
            await asyncio.sleep(self.load_time)
            model.loaded = True
        if self.strict and "messages" in request.body and (complaint := template_complaint(request.messages)):
            return self.engine.template_error(complaint)
        return self.engine.overflow(request, model.window) if request.tokens >= model.window else None

    async def _serve_one_shot(self, reply: Reply, wire: Wire, fault: Fault | None) -> None:
        match fault:
            case SlowPrefill():
                await asyncio.sleep(fault.seconds)
            case ErrorIn200():
                reply = Reply(200, fault.body or self.engine.memory_error())
            case Abort():
                reply = self.engine.error(500, fault.message or self.engine.abort_message)
            case Break():  # there is no stream to break, so any other break drops the connection
                wire.close()
                return
        await wire.reply(reply)

    @contextlib.contextmanager
    def _running(self, model: Model | None) -> Iterator[None]:
        model = model or Model()
        self.active += 1
        model.active += 1
        self.peak = max(self.peak, self.active)
        try:
            yield
        finally:
            self.active -= 1
            model.active -= 1
            model.last_used = time.time()


async def _read_body(http: web.BaseRequest) -> tuple[bytes, Json]:
    if http.content_type == "multipart/form-data":
        form = await http.post()
        return b"", {name: part.file.read() if isinstance(part, web.FileField) else part for name, part in form.items()}
    raw = await http.read()
    try:
        body = json.loads(raw or b"{}")
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"JSON decode error: {error}") from error
    if not isinstance(body, dict):
        raise web.HTTPBadRequest(text="The body must be a JSON object")
    return raw, body
