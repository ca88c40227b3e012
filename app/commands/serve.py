"""Run the proxy."""

import argparse
import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

import uvloop

from app.commands.banner import announce
from app.commands.configured import add_config_arguments, add_listen_argument, explains_config_errors
from app.commands.nearby import WANTS_A_KEY, key_cure, look_nearby, no_backends
from app.config import Config, ConfigError, NoBackends, find_config, load_config
from app.core import logs
from app.core.waiting import supervised
from app.fleet.fleet import Fleet
from app.server.reload import Reloader, stamp_of
from app.server.uvicorn import Server, allow_more_open_files, base_url, listen_on
from app.service import Service


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_listen_argument(parser)
    parser.add_argument(
        "--log-format",
        type=str.lower,
        choices=logs.LOG_FORMATS,
        default=os.environ.get("FAILWISE_LOG_FORMAT") or "text",
        help="default: $FAILWISE_LOG_FORMAT, or text",
    )


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the loop takes it over
    logs.configure(args.log_format, serving=True)
    file = find_config(args.config)
    stamp = stamp_of(file)
    backends = args.backend  # or, with no config, those found at the start: a reload keeps them

    def load(path: Path | None, listen: str | None) -> Config:
        return load_config(path, backends=backends, listen=listen or args.listen)

    try:
        config = load(file, None)
    except NoBackends:
        if file:
            raise
        backends = _found_nearby(args.listen)
        config = load(file, None)
    allow_more_open_files()
    is_overridden = args.listen or os.environ.get("FAILWISE_LISTEN", "").strip()
    with contextlib.nullcontext() if is_overridden else _naming_the_line(config, "listen"):
        listener = listen_on(config.listen)
    uvloop.run(_serve(config, listener, args.log_format, lambda service: Reloader(service, file, load, stamp)))
    return 0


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
        fleet = Fleet(config)
    service = Service(fleet)
    server = Server(service)
    async with server.lifespan():
        reloader = reloader_for(service)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.ask)
        watching = asyncio.create_task(supervised("reload", reloader.watch))
        logs.log("listening", base_url=f"{base_url(listener)}/v1")
        announcing = asyncio.create_task(announce(service.fleet, base_url(listener), style))
        try:
            await server.serve([listener])
        finally:
            watching.cancel()
            announcing.cancel()
