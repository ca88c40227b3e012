"""What the commands that read the config share."""

import argparse
import asyncio
import contextlib
import functools
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from app.config import Config, ConfigError, NoBackends, load_config
from app.config.env_file import read_env_file
from app.core import logs
from app.fleet.fleet import Fleet

Command = Callable[[argparse.Namespace], int]


def add_config_argument(parser: argparse.ArgumentParser) -> None:
    places = "$FAILWISE_CONFIG, ./failwise.yaml, the service's, or ~/.config/failwise/failwise.yaml"
    parser.add_argument("--config", type=Path, metavar="FILE", help=f"default: {places}")


def add_serving_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--backend", action="append", default=[], metavar="URL", help="an inference server; repeatable")
    parser.add_argument("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:8400")


def export_env_file(file: Path | None) -> None:
    """For what reads the process's variables: plugins, the settings of tasks, and tracing."""
    variables = read_env_file(file, os.environ)
    os.environb.update({name.encode(): value.encode() for name, value in variables.items()})  # in any locale


def given_config(file: Path | None, args: argparse.Namespace) -> Config | None:
    """None if there is no file, and no flag or variable names a backend."""
    export_env_file(file)
    try:
        return load_config(file, backends=args.backend, listen=args.listen)
    except NoBackends:
        if file:
            raise
        return None


def explains_config_errors(command: Command) -> Command:
    @functools.wraps(command)
    def run(args: argparse.Namespace) -> int:
        try:
            return command(args)
        except ConfigError as error:
            if getattr(args, "log_format", None) == "json" or getattr(args, "log_file", None):
                logs.log("cannot start", logging.ERROR, detail=str(error))
            else:
                print(f"failwise: {error}", file=sys.stderr)
            return 2

    return run


@contextlib.asynccontextmanager
async def probed_fleet(config: Config) -> AsyncIterator[Fleet]:
    async with contextlib.aclosing(Fleet(config)) as fleet:
        await asyncio.gather(*(backend.probe() for backend in fleet.backends.values()))
        yield fleet
