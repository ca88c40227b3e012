"""What failwise costs beside a direct call and beside other proxies.

A peer must serve the model "m" from the benchmark's two simulated oMLX boxes. Peers named litellm and portkey decide
the targets that name them. In a command or a header, {box1} and {box2} are the boxes' URLs, and {port} is where the
peer must listen. A command runs in a temporary folder, so give it absolute paths.
"""

import argparse
import asyncio
import functools
import math
import os
import platform
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from bench import boxes, classifying, client, comparison, footprint, workloads
from bench.comparison import DIRECT, OURS, Figures
from bench.processes import BenchError, Program, Usage, failwise, free_port
from bench.report import conclude

WINDOW = 2**23  # tokens: the largest history fits
WITH_STATE = "failwise+state"
LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Run:
    """Paths are measured one at a time, so that no proxy's background work is charged to another."""

    def __init__(self, options: argparse.Namespace, yard: boxes.Boxes, folder: Path) -> None:
        self._options, self._boxes, self._folder = options, yard, folder

    async def paths(self) -> dict[str, Figures]:
        options, config = self._options, footprint.config(self._boxes)
        paths = {DIRECT: await self._measure(DIRECT, self._boxes.urls[0])}
        configs = {OURS: config} | ({WITH_STATE: config | {"state": options.state}} if options.state else {})
        for name, each in configs.items():
            with failwise(self._folder, each) as program:
                paths[name] = await self._measure(name, program.url, program)
        for name, url in options.peer:
            paths[name] = await self._measure(name, url)
        for name, command in options.start_peer:
            port = free_port()
            with Program([self._fill(word, port) for word in shlex.split(command)], port, self._folder) as program:
                paths[name] = await self._measure(name, program.url, program)
        return paths

    def _fill(self, text: str, port: int) -> str:
        # Not str.format: a header may hold JSON.
        box1, box2 = self._boxes.urls
        return text.replace("{port}", str(port)).replace("{box1}", box1).replace("{box2}", box2)

    async def _measure(self, name: str, url: str, program: Program | None = None) -> Figures:
        began, figures, port = time.perf_counter(), Figures(), urlsplit(url).port or 80
        print(f"Measuring {name} ...", file=sys.stderr)
        is_peer = name not in (DIRECT, OURS, WITH_STATE)
        headers = {key: self._fill(value, port) for key, value in self._options.header if is_peer}
        await self._boxes.order("pace", 0)
        try:
            async with client.session(url, headers) as http:
                await client.until_answering(http, program.check_alive if program else lambda: None)
                figures.ready = time.perf_counter() - began if program else None
                usage = None if name == DIRECT else Usage.of_listener(port)
                figures.idle = usage.memory() if usage else None
                for label, load in workloads.WORKLOADS.items():
                    measure = functools.partial(workloads.measure, http, usage, self._boxes, load, self._options.scale)
                    try:
                        figures.costs[label] = await measure()
                    except BenchError as error:
                        if not is_peer:
                            raise
                        print(f"{name}, {label}: {error}; measuring it once more")  # only its cost is being judged
                        figures.costs[label] = await measure()
        except BenchError as error:
            raise BenchError(f"{name}: {error}") from error
        return figures


async def run(options: argparse.Namespace, folder: Path) -> int:
    scale, machine = options.scale, f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}, scale {scale:g}\n")
    async with boxes.running([("omlx", WINDOW, port) for port in options.box_ports or (0, 0)]) as yard:
        paths = await Run(options, yard, folder).paths()
        comparison.show(paths)
        targets = comparison.targets(paths)
        targets += await footprint.open_streams(yard, folder, options.streams)
        targets += await footprint.large_history(yard, folder, scale)
    return conclude(targets + classifying.measure(runs=math.ceil(7 * scale)))


def _pair(separator: str) -> Callable[[str], tuple[str, str]]:
    def split(text: str) -> tuple[str, str]:
        name, _, value = (part.strip() for part in text.partition(separator))
        if not name or not value:
            raise argparse.ArgumentTypeError(f"expected a name, {separator!r} and a value")
        return name.lower(), value

    return split


def peer(text: str) -> tuple[str, str]:
    name, url = _pair("=")(text)
    parts = urlsplit(url)
    if (
        parts.scheme != "http"
        or parts.hostname not in LOOPBACK
        or not parts.port
        or parts.path.strip("/") not in ("", "v1")
    ):
        raise argparse.ArgumentTypeError("a peer runs on this machine, at a URL like http://127.0.0.1:PORT")
    return name, f"http://{parts.netloc}"


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench [cost]", description=__doc__)
    add = parser.add_argument
    add("--peer", type=peer, action="append", default=[], metavar="NAME=URL", help="a running peer; needs --box-ports")
    add("--box-ports", type=int, nargs=2, metavar="PORT", help="where the boxes listen (default: free ports)")
    add("--start-peer", type=_pair("="), action="append", default=[], metavar="NAME=COMMAND", help="a peer to start")
    add("--header", type=_pair(":"), action="append", default=[], metavar="NAME:VALUE", help="sent to every peer")
    add("--state", metavar="URL", help="also measure a failwise with this `state` setting")
    add("--scale", type=float, default=1, help="multiplies the numbers of requests (default: 1)")
    add("--streams", type=int, default=footprint.STREAMS, help="streams to hold open (default: %(default)s)")
    options = parser.parse_args(argv)
    names = [DIRECT, OURS, WITH_STATE, *(name for name, _ in options.peer + options.start_peer)]
    mistakes = {
        "--peer needs --box-ports: the ports at which that peer looks for its boxes": options.peer
        and not options.box_ports,
        "--box-ports must be from 1 to 65535": not all(0 < port < 2**16 for port in options.box_ports or ()),
        f"each peer needs a name of its own, and not {DIRECT} or {OURS}": len(set(names)) < len(names),
        "--scale and --streams must be above 0": not (0 < options.scale < math.inf and options.streams > 0),
    }
    for message, is_made in mistakes.items():
        if is_made:
            parser.error(message)
    return options


def main(argv: list[str]) -> int:
    options = _parse(argv)
    with tempfile.TemporaryDirectory(prefix="failwise-bench-") as folder:
        return asyncio.run(run(options, Path(folder)))
