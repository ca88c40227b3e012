"""Run the proxy."""

import argparse
import os
import socket

import uvloop

from app.commands.configured import add_config_arguments, config_from, explains_config_errors
from app.config import Config
from app.observe import logs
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
    config = config_from(args)
    logs.configure(args.log_format)
    allow_more_open_files()
    uvloop.run(_serve(config, listen_on(config.listen)))
    return 0


async def _serve(config: Config, listener: socket.socket) -> None:
    service = Service(config)
    try:
        await service.start()
        logs.log("listening", base_url=f"{base_url(listener)}/v1")
        await Server(service).serve([listener])
    finally:
        await service.aclose()
