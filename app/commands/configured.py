"""What the commands that read the config share."""

import argparse
import functools
import logging
import sys
from collections.abc import Callable
from pathlib import Path

from app.config import ConfigError
from app.core import logs

Command = Callable[[argparse.Namespace], int]


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: $FAILWISE_CONFIG, or ./failwise.yaml")
    parser.add_argument("--backend", action="append", default=[], metavar="URL", help="an inference server; repeatable")


def add_listen_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:8400")


def explains_config_errors(command: Command) -> Command:
    @functools.wraps(command)
    def run(args: argparse.Namespace) -> int:
        try:
            return command(args)
        except ConfigError as error:
            if getattr(args, "log_format", None) == "json":
                logs.log("cannot start", logging.ERROR, detail=str(error))
            else:
                print(f"failwise: {error}", file=sys.stderr)
            return 2

    return run
