"""The real proxy in front of simulated boxes, all in this process."""

import asyncio
import contextlib
import functools
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import httpx
from prometheus_client.parser import text_string_to_metric_families

from app.commands.demo.heard import Heard, ask
from app.commands.demo.scenes import SCENES, Scene
from app.config import Config
from app.fleet.fleet import Fleet
from app.server.uvicorn import Server, base_url, listen_on
from app.service import Service
from app.simulator import Answer, Box, Received
from app.simulator.pair import MODEL, two_boxes
from engines.chat.json import Json

PATIENCE = 5  # seconds of silence


@dataclass(frozen=True, slots=True)
class Played:
    """A request through failwise, as seen by the client, the metrics and the box that answered last."""

    heard: Heard
    verdicts: list[str]
    actions: list[str]
    box: str | None
    messages_sent: int
    messages_intact: int


class Stage:
    def __init__(self, boxes: dict[str, Box], url: str, client: httpx.AsyncClient) -> None:
        self.boxes, self.url, self._client = boxes, url, client
        self.first = next(iter(boxes))
        self._last_answered: tuple[str, Received] | None = None
        for name, box in boxes.items():
            box.answer = functools.partial(self._answer, name)
        for scene in SCENES:
            if scene.fault:
                boxes[self.first].fail(scene.fault, times=None, when=functools.partial(_asks, scene))

    async def direct(self, scene: Scene, take: int) -> Heard:
        return await self._ask(self.boxes[self.first].url, scene, take)

    async def through(self, scene: Scene, take: int) -> Played:
        self._last_answered = None
        before = await self._counted()
        heard = await self._ask(self.url, scene, take)
        news = await self._counted() - before
        verdicts, actions = ([label for kind, label in news if kind == wanted] for wanted in ("verdict", "action"))
        box, request = self._last_answered or (None, None)
        sent = scene.messages(take)
        received: list[Json] = request.messages if request else []
        intact = Counter(map(str, sent)) & Counter(map(str, received))
        return Played(heard, verdicts, actions, box, len(sent), intact.total())

    async def _ask(self, url: str, scene: Scene, take: int) -> Heard:
        body = {"model": MODEL, "messages": scene.messages(take), "stream": scene.stream}
        return await ask(self._client, url, body | scene.options)

    def _answer(self, name: str, request: Received) -> Answer:
        self._last_answered = name, request
        return next((scene.answer for scene in SCENES if _asks(scene, request)), Answer())

    async def _counted(self) -> Counter[tuple[str, str]]:
        page = (await self._client.get(f"{self.url}/metrics")).raise_for_status().text
        counts: Counter[tuple[str, str]] = Counter()
        for name, labels, value, *_ in (s for family in text_string_to_metric_families(page) for s in family.samples):
            if name == "failwise_failures_total":
                counts["verdict", "/".join(filter(None, (labels["reason"], labels["cause"])))] += int(value)
            elif name == "failwise_recoveries_total":
                counts["action", labels["action"]] += int(value)
        return counts


def _asks(scene: Scene, request: Received) -> bool:
    return scene.is_asked_in(request.messages)


class _Server(Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They end the demo, which then stops its parts in order."""
        yield


@contextlib.asynccontextmanager
async def set_stage() -> AsyncIterator[Stage]:
    async with contextlib.AsyncExitStack() as stack:
        boxes = {name: await stack.enter_async_context(box) for name, box in two_boxes().items()}
        backends = {name: box.url for name, box in boxes.items()}
        config = Config.model_validate({"listen": "127.0.0.1:0", "backends": backends})
        url = await stack.enter_async_context(_serving(Service(Fleet(config))))
        client = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=PATIENCE))
        yield Stage(boxes, url, client)


@contextlib.asynccontextmanager
async def _serving(service: Service) -> AsyncIterator[str]:
    server, listener = _Server(service), listen_on(service.config.listen)
    server.config.timeout_graceful_shutdown = 1
    async with server.lifespan():
        await service.fleet.wait_until_probed()
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield base_url(listener)
        finally:
            server.should_exit = True
            await serving
