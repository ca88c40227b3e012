"""What a client must know of this set-up: from the config and its backends, or else from a running failwise."""

import argparse
import asyncio
import contextlib
import math
import os
import re
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from app.commands.nearby import PATIENCE, WANTS_A_KEY, is_failwise, local_url, look_nearby, no_backends
from app.config import BackendConfig, Config, ConfigError, NoBackends, find_config, load_config
from app.config.addresses import LOOPBACK_FOR
from app.core.context import Route
from app.diagnostics.names import is_missing
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.transport import Transport
from classifier import UpstreamError
from engines.chat.json import rows
from engines.inference.contract import ProbeResponse

KEY_VARIABLE = "FAILWISE_KEY"
LONGEST_TIMER = 2**31 // 1000  # seconds; beyond it a JavaScript timer fires at once
LISTS_WITHIN = 30  # seconds; a failwise that has just started first waits for its backends
MAX_LISTED = 12
NOT_FOR_CHAT = re.compile("embed|rerank", re.IGNORECASE)

Windows = dict[str, int | None]


@dataclass(frozen=True, slots=True)
class Setup:
    url: str
    model: str
    windows: Windows  # of every model on offer
    seconds: int  # how long a client should wait
    needs_key: bool
    notes: tuple[str, ...] = ()

    @property
    def api_url(self) -> str:
        return f"{self.url}/v1"

    @property
    def window(self) -> int | None:
        return self.windows[self.model]

    @property
    def milliseconds(self) -> int:
        return self.seconds * 1000


async def find_setup(args: argparse.Namespace) -> Setup:
    file = find_config(args.config)
    try:
        config = load_config(file, backends=args.backend, listen=args.listen)
    except NoBackends:
        if file:
            raise
        return await _with_no_config(args.listen, args.model)
    return await _from_config(config, args.model)


async def _with_no_config(listen: str | None, wanted: str | None) -> Setup:
    bare = load_config(listen=listen, to_serve=False)
    if await is_failwise(_url(bare)):
        return await _from_running(bare, wanted)
    nearby = await look_nearby(bare.listen)
    if not nearby.servers:
        raise no_backends(nearby)
    return await _from_config(load_config(backends=nearby.servers, listen=listen), wanted)


async def _from_config(config: Config, wanted: str | None) -> Setup:
    # Opening the state would make its file.
    async with contextlib.aclosing(Fleet(config.model_copy(update={"state": None}))) as fleet:
        await asyncio.gather(*(backend.probe() for backend in fleet.backends.values()))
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
    backend = Backend(url, BackendConfig(url=url, api_key=key), Transport(url), time.monotonic, PATIENCE)
    try:
        async with contextlib.aclosing(backend), asyncio.timeout(LISTS_WITHIN):
            return await backend.call("/v1/models")
    except (UpstreamError, TimeoutError):
        raise ConfigError(f"the failwise at {url} did not list its models") from None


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
    return Setup(_url(config), model, windows, seconds, bool(config.api_keys), tuple(notes))


def _url(config: Config) -> str:
    if not config.listen.port:
        raise ConfigError("listen: port 0 is another port at each start; give the real one with --listen HOST:PORT")
    return local_url(config.listen)


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(list(names)[:MAX_LISTED]) + more
