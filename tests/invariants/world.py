"""The real service between scripted boxes and clients, and a record of what happened to each request."""

import asyncio
import contextlib
import contextvars
import io
import logging
from dataclasses import dataclass, field

import httpx

from app.accounts.spending import spent_table, utc_day
from app.api.application import create_app
from app.api.detached import DetachPolicy
from app.core.context import ANYONE
from app.core.logs import TextLines, logger
from app.fleet.fleet import Fleet
from app.service import Service
from tests.invariants.boxes import Box, Call, tokens
from tests.invariants.client import Client
from tests.invariants.layout import BOXES, CLOUD
from tests.invariants.loop import VirtualLoop

LONGEST_REQUEST = 1000  # seconds, queueing included

_serving = contextvars.ContextVar("serving")


@dataclass
class Sent:
    """A call, and how things stood when it was made."""

    call: Call
    allowed: set  # each a backend, its model and its key
    with_room: set  # backends that were working, and should have had the whole history first


@dataclass
class Request:
    client: Client
    healthy: set  # backends of its route with room for it, and no fault since it arrived
    working: set  # the same, but they may have been short of memory
    task: asyncio.Task | None = None
    sent: list[Sent] = field(default_factory=list)


class World:
    def __init__(self, layout):
        self.layout, self.requests, self.voices = layout, [], []
        self.boxes = {name: Box(name, *its, self.voices, self._record) for name, its in BOXES.items()}
        self.log, self.loop_errors = io.StringIO(), []
        self._cleanup = contextlib.ExitStack()
        self._capture_log()
        self.loop = self._cleanup.enter_context(asyncio.Runner(loop_factory=VirtualLoop)).get_loop()
        self.loop.set_exception_handler(lambda _, context: self.loop_errors.append(context))
        self.service = Service(Fleet(layout.config(), self._connect, self.loop.time))
        self.backends = set(self.service.fleet.backends.values())  # those that edits have removed stay here
        self._app = create_app(self.service)
        self._lifespan = contextlib.AsyncExitStack()
        self.loop.run_until_complete(self._lifespan.enter_async_context(self.service.running()))
        self.loop.advance()

    def _capture_log(self):
        handler = logging.StreamHandler(self.log)
        handler.setFormatter(TextLines())
        logging.root.addHandler(handler)
        self._cleanup.callback(logging.root.removeHandler, handler)
        self._cleanup.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)

    def _connect(self, url):
        box = self.boxes[httpx.URL(url).host.removesuffix(".test")]
        box.has_listed = False
        return box

    def _record(self, call):
        request, layout = _serving.get(), self.layout
        name = request.client.model
        allowed = {(backend, self.boxes[backend].model, layout.keys[backend]) for backend in layout.reachable(name)}
        request.sent.append(Sent(call, allowed, request.working & layout.before_compression(name)))

    @property
    def under_way(self):
        return [request.client for request in self.requests if not request.task.done()]

    def arrive(self, client):
        reachable = (self.boxes[name] for name in self.layout.reachable(client.model))
        # Nobody can know what a box serves before it has said so.
        roomy = [box for box in reachable if box.has_listed and tokens(client.messages) < box.window]
        roomy = [box for box in roomy if box.name != "openai" or self._cap_has_room()]
        healthy = {box.name for box in roomy if not box.fault}
        request = Request(client, healthy, {box.name for box in roomy if not box.fault or box.fault.is_memory})
        context = contextvars.Context()
        context.run(_serving.set, request)
        request.task = self.loop.create_task(client.ask(self._app), context=context)
        if client.model == "burst":
            self._count_out("openai")
        self.requests.append(request)

    def _cap_has_room(self):
        """Surely, which it has only until somebody may have reserved it."""
        return not any(request.client.model == "burst" for request in self.requests)

    @property
    def charged(self):
        counts = self.loop.run_until_complete(self.service.fleet.store.counters(spent_table(utc_day())))
        return counts.get("openai", 0)

    @property
    def shown(self):
        """The log, and the records of all requests."""
        return self.log.getvalue() + repr(self.service.recent.seen_by(ANYONE).latest())

    def fail(self, backend, fault, times, after):
        self.boxes[backend].fail(fault, times, after)
        self._count_out(backend, still_works=fault.is_memory)

    def remove(self, backend):
        self.layout.backends.remove(backend)
        self._count_out(backend)

    def _count_out(self, backend, still_works=False):
        for request in self.requests:
            if not request.task.done():
                request.healthy.discard(backend)
                if not still_works:
                    request.working.discard(backend)

    def apply_edit(self):
        self.loop.call_soon(self.service.reconfigure, self.layout.config())
        self.loop.advance()
        self.backends.update(self.service.fleet.backends.values())

    def could_finish(self, request):
        """Healthy backends that could complete what the client has. Only the same model can, and not the cloud's."""
        text = request.client.answer.text
        author = text and self.voices[int(text[1 : text.index("w")])]
        return {name for name in request.healthy if not text or self.boxes[name].model == author != CLOUD}

    def drain(self):
        """The clients read again. The faults stay, as a request must end even if no box recovers."""
        for client in self.under_way:
            client.keep_reading()
        if tasks := [request.task for request in self.requests]:
            self.loop.run_until_complete(asyncio.wait(tasks, timeout=LONGEST_REQUEST))
            self.loop.run_until_complete(asyncio.sleep(DetachPolicy().grace))  # for work that waits for a retry
        self.loop.advance()

    def stop_service(self):
        self.loop.run_until_complete(self._lifespan.aclose())

    def close(self):
        with self._cleanup:
            for client in self.under_way:
                client.hang_up()
            self.stop_service()
