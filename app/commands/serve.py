"""`failwise serve`: runs the proxy, and prints its address and its backends once they are probed."""

import argparse
import asyncio
import contextlib
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import uvloop

from app.commands.configured import add_serving_arguments, explains_config_errors, export_env_file, given_config
from app.commands.nearby import WANTS_A_KEY, key_cure, look_nearby, no_backends
from app.commands.printing import table, window_text
from app.config import Config, ConfigError, find_config, load_config
from app.core import logs
from app.core.masking import Mask
from app.core.waiting import supervised
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.server.reload import Reloader, stamp_of
from app.server.uvicorn import Server, allow_more_open_files, base_url, listen_on
from app.service import Service
from app.store.opening import default_state_file, open_default_store, open_store
from engines.chat.json import Json

MAX_SHOWN = 12  # models of one backend


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_serving_arguments(parser)
    parser.add_argument(
        "--log-format",
        type=str.lower,
        choices=logs.LOG_FORMATS,
        help="default: $FAILWISE_LOG_FORMAT, or text",
    )
    parser.add_argument("--log-file", type=Path, metavar="FILE", help="send all output there, and rotate it")


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the loop takes it over
    file = find_config(args.config, only_here=bool(args.backend))
    stamp = stamp_of(file)
    inherited = dict(os.environ)  # a reload starts from these, so a key that is taken out of `env` is gone
    with contextlib.suppress(ConfigError):  # loading tells it, once there is a log
        export_env_file(file)
    _start_log(args)
    if file and not args.config:  # one that was found may come as a surprise, most of all beside --backend
        logs.log("config found", file=str(file))

    def load(path: Path | None, listen: str | None) -> Config:
        return load_config(path, backends=args.backend, listen=listen or args.listen, environ=inherited)

    config = given_config(file, args)
    if config is None:
        args.backend = _found_nearby(args.listen)  # a reload keeps them
        config = load(file, None)
    allow_more_open_files()
    is_overridden = args.listen or os.environ.get("FAILWISE_LISTEN", "").strip()
    with contextlib.nullcontext() if is_overridden else _naming_the_line(config, "listen"):
        listener = listen_on(config.listen)
    uvloop.run(_serve(config, listener, args.log_format, lambda service: Reloader(service, file, load, stamp)))
    return 0


def _start_log(args: argparse.Namespace) -> None:
    args.log_format = args.log_format or os.environ.get("FAILWISE_LOG_FORMAT", "").lower() or "text"
    logs.configure(args.log_format, serving=True)
    if args.log_file:
        try:
            logs.configure(args.log_format, serving=True, file=args.log_file)
        except OSError as error:
            raise ConfigError(f"cannot write to {args.log_file}: {error.strerror}") from None


@contextlib.contextmanager
def _naming_the_line(config: Config, setting: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        if config.place(setting) == config.place():  # the setting is not in the file
            raise
        raise ConfigError(f"{config.place(setting)}: {error}") from None


def _found_nearby(listen: str | None) -> list[str]:
    nearby = uvloop.run(look_nearby(load_config(listen=listen, to_serve=False).listen))
    if not nearby.servers:
        raise no_backends(nearby)
    for url in nearby.locked:
        cure = key_cure(url).replace("\n", " ").replace('"', "'")
        logs.log(f"a server {WANTS_A_KEY}, and is left out", logging.WARNING, url=url, cure=cure)
    return nearby.servers


async def _serve(
    config: Config, listener: socket.socket, style: str, reloader_for: Callable[[Service], Reloader]
) -> None:
    with _naming_the_line(config, "state"):
        if config.state:
            store = open_store(config.state, time.monotonic)
        else:
            store = open_default_store(default_state_file(config.listen.port), time.monotonic)
    fleet = Fleet(config, store=store)
    service = Service(fleet)
    server = Server(service)
    async with server.lifespan():
        reloader = reloader_for(service)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.ask)
        watching = asyncio.create_task(supervised("reload", reloader.watch))
        logs.log("listening", base_url=f"{base_url(listener)}/v1")
        announcing = asyncio.create_task(_print_banner(fleet, base_url(listener), style))
        try:
            await server.serve([listener])
        finally:
            watching.cancel()
            announcing.cancel()


async def _print_banner(fleet: Fleet, url: str, style: str) -> None:
    await fleet.wait_until_probed()
    mask = Mask.of(fleet.config)
    backends = [_backend_facts(backend, mask) for backend in fleet.backends.values()]
    facts = {"base_url": f"{url}/v1", "page": f"{url}/", "backends": backends}
    record = logging.makeLogRecord({"msg": "serving", "levelname": "INFO", "fields": facts})
    logs.write_line(sys.stdout, logs.JsonLines().format(record) if style == "json" else _banner_text(facts))


def _backend_facts(backend: Backend, mask: Mask) -> Json:
    inventory = backend.inventory
    problem = backend.problem
    return {
        "name": backend.name,
        "url": backend.config.url,
        "engine": backend.engine.name if inventory else None,
        "problem": problem and f"{problem.cause or problem.reason}: {mask.words(problem.message)}",
        "models": {name: backend.window(name) for name in (inventory.models if inventory else ())},
    }


def _banner_text(facts: Json) -> str:
    lines = ["", f"Base URL     {facts['base_url']}", f"Status page  {facts['page']}"]
    for backend in facts["backends"]:
        lines += ["", f"{backend['name']}  {backend['url']}  {backend['engine'] or ''}".rstrip()]
        lines += [f"  not up ({backend['problem']})"] if backend["problem"] else _model_lines(backend["models"])
    return "\n".join(map(logs.printable, [*lines, ""]))


def _model_lines(windows: dict[str, int | None]) -> list[str]:
    lines = table([("", name, window_text(window)) for name, window in list(windows.items())[:MAX_SHOWN]])
    if len(windows) > MAX_SHOWN:
        lines.append(f"  and {len(windows) - MAX_SHOWN} more")
    return lines or ["  lists no models"]
