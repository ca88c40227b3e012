"""`failwise connect`: a client's settings, from the config and its backends or else from a running failwise.

It writes no file and prints no key.
"""

import argparse
import asyncio
import math
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace

from app.commands.configured import add_serving_arguments, explains_config_errors, given_config, probed_fleet
from app.commands.connect.clients import CLIENTS, KEY_VARIABLE, Setup, Windows
from app.commands.nearby import WANTS_A_KEY, is_failwise, local_url, look_nearby, no_backends, visit
from app.commands.printing import listed
from app.config import BackendConfig as BackendConfig
from app.config import Config, ConfigError, find_config, load_config
from app.config import NoBackends as NoBackends
from app.config.addresses import LOOPBACK_FOR
from app.core import logs
from app.core.context import Route
from app.diagnostics.names import is_missing
from app.fleet.backend import Backend as Backend
from app.fleet.fleet import Fleet
from app.fleet.transport import Transport as Transport
from classifier import UpstreamError as UpstreamError
from engines.chat.json import rows
from engines.inference.contract import ProbeResponse

LONGEST_TIMER = 2**31 // 1000  # seconds; beyond it a JavaScript timer fires at once
LISTS_WITHIN = 30  # seconds; a failwise that has just started first waits for its backends
NOT_FOR_CHAT = re.compile("embed|rerank", re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("client", type=str.lower, choices=CLIENTS, metavar="CLIENT", help=", ".join(CLIENTS))
    parser.add_argument("--model", metavar="NAME", help="the model to start with; default: the first")
    add_serving_arguments(parser)


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    logs.configure("text")
    setup = asyncio.run(_find_setup(args))
    print("\n\n".join(f"# {part.where}\n{part.text}" for part in CLIENTS[args.client](setup)), flush=True)
    for note in _notes(setup):
        print(f"note: {logs.printable(note)}", file=sys.stderr)
    return 0


def _notes(setup: Setup) -> Iterator[str]:
    yield from setup.notes
    if setup.needs_key:
        yield f"first set {KEY_VARIABLE} to one of failwise's api_keys, in the shell that starts the client"
    if not setup.window:
        yield f"the window of {setup.model} is not known, so it is left out; start its backend, or set context_window"
    if others := [name for name in setup.windows if name != setup.model]:
        yield f"these settings start with {setup.model}; --model chooses another: {listed(others)}"


async def _find_setup(args: argparse.Namespace) -> Setup:
    if config := given_config(find_config(args.config, only_here=bool(args.backend)), args):
        return await _from_config(config, args.model)
    bare = load_config(listen=args.listen, to_serve=False)
    if await is_failwise(_url(bare)):
        return await _from_running(bare, args.model)
    nearby = await look_nearby(bare.listen)
    if not nearby.servers:
        raise no_backends(nearby)
    return await _from_config(load_config(backends=nearby.servers, listen=args.listen), args.model)


async def _from_config(config: Config, wanted: str | None) -> Setup:
    async with probed_fleet(config) as fleet:
        table = fleet.routes()
        routes = [route for route in map(table.for_client, table.names()) if route]
        routes.sort(key=lambda route: not (route.name in config.models or _is_loaded(fleet, route)))
        windows = {route.name: fleet.largest_window(route) for route in routes}
        if wanted and (aliased := table.for_client(wanted)):
            wanted = aliased.name
        down = [name for name, backend in fleet.backends.items() if not backend.up]
        targets = dict.fromkeys(target for route in routes for target in route.targets)
        missing = [target for target in targets if is_missing(fleet.backends[target.backend], target.model)]
    notes = [f"the backend {name} is not up; `failwise doctor` says why" for name in down]
    notes += [f"{target} cannot be used, as its backend does not list it; see `failwise doctor`" for target in missing]
    if config.listen.host in LOOPBACK_FOR:
        notes.append("on another machine, put this machine's name in the address")
    return _setup(config, windows, wanted, notes)


def _is_loaded(fleet: Fleet, route: Route) -> bool:
    return any(fleet.backends[target.backend].describe(target.model).loaded for target in route.targets)


async def _from_running(bare: Config, wanted: str | None) -> Setup:
    url = _url(bare)
    page = await _listing(url, None)
    if needs_key := page.status == 401:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]+", key) or (page := await _listing(url, key)).status == 401:
            raise ConfigError(f"the failwise at {url} {WANTS_A_KEY}: set {KEY_VARIABLE} to one of its api_keys")
    if page.status != 200:
        raise ConfigError(f"the failwise at {url} answered {page.status} when asked for its models")
    sizes = {str(row.get("id")): row.get("max_model_len") for row in rows(page.json(), "data")}
    windows = {name: size if isinstance(size, int) else None for name, size in sizes.items()}
    note = f"the models are those of the failwise at {url}; if its timeouts are not the defaults, pass its --config"
    return replace(_setup(bare, windows, wanted, [note]), needs_key=needs_key)


async def _listing(url: str, key: str | None) -> ProbeResponse:
    async with visit(url, key, LISTS_WITHIN) as backend:
        return await backend.call("/v1/models")
    raise ConfigError(f"the failwise at {url} did not list its models")


def _setup(config: Config, windows: Windows, wanted: str | None, notes: list[str]) -> Setup:
    # A backend chooses these names. A control code would steer the terminal, and opencode expands {file:PATH}.
    windows = {name: size for name, size in windows.items() if name.isprintable() and "{" not in name}
    if not windows:
        raise ConfigError("; ".join(["there is no model to offer", *notes]))
    if wanted and wanted not in windows:
        raise ConfigError("; ".join([f"--model: there is none named {wanted!r} among {listed(windows)}", *notes]))
    model = wanted or min(windows, key=lambda name: bool(NOT_FOR_CHAT.search(name)))
    # Enough for one attempt that stalls, and for another that starts at the deadline.
    seconds = math.ceil(min(2 * config.timeouts.output + config.retry.deadline, LONGEST_TIMER))
    return Setup(
        url=_url(config), model=model, windows=windows, seconds=seconds, needs_key=bool(config.api_keys), notes=notes
    )


def _url(config: Config) -> str:
    if not config.listen.port:
        raise ConfigError("listen: port 0 is another port at each start; give the real one with --listen HOST:PORT")
    return local_url(config.listen)
