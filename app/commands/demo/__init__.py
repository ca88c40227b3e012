"""`failwise demo`: the same requests, straight to a simulated box and through the real proxy, all in one process."""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import signal
import textwrap
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence

import httpx
from pydantic import ValidationError

from app.commands.configured import explains_config_errors
from app.commands.demo.boxes import WINDOW, Box
from app.commands.demo.scenes import BAD_ANSWERS, CALM, FAILURES, MODEL, SCENES, Reply, Scene
from app.config import Config, Listen
from app.core import logs
from app.fleet.fleet import Fleet
from app.server.uvicorn import Server, base_url, listen_on
from app.service import Service
from engines.chat.json import Json

WIDTH = 79
LABEL_WIDTH = 15
ANY_PORT = Listen(port=0)
TIMEOUT = 5  # seconds of silence
TRAFFIC_EVERY = 2  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--serve", action="store_true", help="then stay up, with faults still happening, until Ctrl-C")
    parser.add_argument("--listen", type=_address, default=ANY_PORT, metavar="HOST:PORT", help="default: a free port")


def _address(text: str) -> Listen:
    try:
        return Listen.model_validate(text)
    except ValidationError as error:
        raise argparse.ArgumentTypeError(error.errors()[0]["ctx"]["error"]) from None


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    for name in [name for name in os.environ if name.startswith("FAILWISE_")]:
        del os.environ[name]
    logs.configure("text")
    logs.logger.setLevel("ERROR")
    return asyncio.run(_demo(args.serve, args.listen))


async def _demo(stays_up: bool, listen: Listen) -> int:
    async with start_demo(listen) as demo:
        if not await demo.compare():
            return 1
        if stays_up:
            await demo.stay_up()
        else:
            print("To try it yourself and see the status page, run it again with --serve.")
    return 0


class Demo:
    def __init__(self, boxes: dict[str, Box], url: str, client: httpx.AsyncClient) -> None:
        self.boxes = boxes
        self._url = url
        self._client = client

    async def compare(self) -> bool:
        """Plays every scene, and tells whether failwise did better in all of them."""
        print(f"The proxy is real. The boxes, {' and '.join(self.boxes)}, are simulated, and so are their")
        print(f"faults. Both serve one model, with a window of {WINDOW:,} tokens.")
        survived = await self._play(FAILURES)
        print("\nA reply can also end properly and still be no answer.")
        return await self._play(BAD_ANSWERS) and survived

    async def _play(self, scenes: Sequence[Scene]) -> bool:
        better = 0
        for scene in scenes:
            request = scene.request(1)
            direct = await self._ask(self.boxes["studio"].url, request)
            proxied = await self._ask(self._url, request)
            better += scene.went_better(direct, proxied)
            print(f"\n{SCENES.index(scene) + 1}. {scene.title}")
            _show("studio alone", scene.describe(direct))
            _show("with failwise", scene.describe(proxied) + await self._explain(proxied, request["messages"]))
        print(f"\nfailwise did better in {better} of {len(scenes)}.")
        return better == len(scenes)

    async def _ask(self, url: str, request: Json) -> Reply:
        reply = Reply()
        try:
            async with self._client.stream("POST", f"{url}/v1/chat/completions", json=request) as response:
                reply.status = response.status_code
                reply.request_id = response.headers.get("x-request-id", "")
                reply.was_shortened = "x-failwise-compressed" in response.headers
                async for line in response.aiter_lines():  # a whole body is one line
                    if line.startswith(("{", "data: {")):
                        reply.add(json.loads(line.removeprefix("data: ")))
        except httpx.TransportError as error:
            reply.error = "no answer in time" if isinstance(error, httpx.TimeoutException) else "the connection broke"
        return reply

    async def _explain(self, reply: Reply, sent: list[Json]) -> list[str]:
        """What /status says that failwise saw and did, and how much of the conversation reached the box."""
        status = await self._client.get(f"{self._url}/status", params={"request_id": reply.request_id})
        lines = []
        for record in status.raise_for_status().json()["requests"]:
            verdicts = (attempt["verdict"] for attempt in record["attempts"] if attempt["verdict"])
            seen = dict.fromkeys("/".join(filter(None, (each["reason"], each["cause"]))) for each in verdicts)
            saw = f"saw {', '.join(seen)}; " if seen else ""
            lines.append(f"{saw}did {', '.join(record['actions']) or 'nothing'}")
            if reply.is_whole:
                name = record["attempts"][-1]["backend"]
                intact = Counter(map(str, sent)) & Counter(map(str, self.boxes[name].last_messages))
                lines.append(f"{name} answered; {intact.total()} of {len(sent)} messages intact")
        return lines

    async def stay_up(self) -> None:
        traffic = asyncio.create_task(self._keep_busy())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, traffic.cancel)
        body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]}
        print(f"\nStatus page: {self._url}/\n")
        print(f"curl --noproxy '*' {self._url}/v1/chat/completions \\")
        print("  -H 'Content-Type: application/json' \\")
        print(f"  -d '{json.dumps(body, separators=(',', ':'))}'")
        print("\nSimulated requests and faults go on, for the page to show. Ctrl-C ends it.", flush=True)
        await asyncio.wait([traffic])
        if not traffic.cancelled():
            traffic.result()

    async def _keep_busy(self) -> None:
        scenes = itertools.cycle([each for scene in SCENES for each in (CALM, scene)])
        for number, scene in enumerate(scenes, 2):
            await asyncio.sleep(TRAFFIC_EVERY)
            await self._ask(self._url, scene.request(number))


def _show(label: str, lines: list[str]) -> None:
    for index, line in enumerate(lines):
        lead = f"   {'' if index else label:<{LABEL_WIDTH}}"
        shown = logs.printable(line)
        print(textwrap.fill(shown, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), max_lines=2))


class _Server(Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves the signals to the demo, which then stops its parts in order."""
        yield


@contextlib.asynccontextmanager
async def start_demo(listen: Listen = ANY_PORT) -> AsyncIterator[Demo]:
    async with Box("omlx", is_faulty=True).serving() as studio, Box("llamacpp", is_faulty=False).serving() as mini:
        config = Config.model_validate({"listen": str(listen), "backends": {"studio": studio.url, "mini": mini.url}})
        listener = listen_on(config.listen)
        service = Service(Fleet(config))
        server = _Server(service)
        server.config.timeout_graceful_shutdown = 1
        async with server.lifespan():
            await service.fleet.wait_until_probed()
            serving = asyncio.create_task(server.serve([listener]))
            try:
                async with httpx.AsyncClient(trust_env=False, timeout=TIMEOUT) as client:
                    yield Demo({"studio": studio, "mini": mini}, base_url(listener), client)
            finally:
                server.should_exit = True
                await serving
