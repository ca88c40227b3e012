"""Run the proxy."""

import argparse
import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Callable

import uvloop

from app.commands.configured import add_config_arguments, explains_config_errors
from app.config import Config, find_config, load_config
from app.observe import logs
from app.reload import Reloader, stamp_of
from app.server import Server, allow_more_open_files, base_url, listen_on
from app.service import Service


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:8400")
    parser.add_argument(
        "--log-format",
        type=str.lower,
        choices=logs.FORMATS,
        default=os.environ.get("FAILWISE_LOG_FORMAT") or "text",
        help="default: $FAILWISE_LOG_FORMAT, or text",
    )


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the loop takes it over
    file = find_config(args.config)
    stamp = stamp_of(file)

    def load(listen: str | None) -> Config:
        return load_config(file, backends=args.backend, listen=listen or args.listen)

    config = load(None)
    logs.configure(args.log_format)
    allow_more_open_files()
    uvloop.run(_serve(config, listen_on(config.listen), lambda service: Reloader(service, file, load, stamp)))
    return 0


async def _serve(config: Config, listener: socket.socket, reloader_for: Callable[[Service], Reloader]) -> None:
    async with contextlib.aclosing(Service(config)) as service:
        await service.start()
        reloader = reloader_for(service)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.ask)
        watching = asyncio.create_task(reloader.watch())
        logs.log("listening", base_url=f"{base_url(listener)}/v1")
        try:
            await Server(service).serve([listener])
        finally:
            watching.cancel()
