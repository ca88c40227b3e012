"""What the commands that read the config share."""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from app.config import Config, ConfigError, load_config

Command = Callable[[argparse.Namespace], int]


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: $FAILWISE_CONFIG, or ./failwise.yaml")
    parser.add_argument("--backend", action="append", default=[], metavar="URL", help="an inference server; repeatable")


def config_from(args: argparse.Namespace) -> Config:
    return load_config(args.config, backends=args.backend, listen=getattr(args, "listen", None))


def explains_config_errors(command: Command) -> Command:
    @functools.wraps(command)
    def run(args: argparse.Namespace) -> int:
        try:
            return command(args)
        except ConfigError as error:
            print(f"failwise: {error}", file=sys.stderr)
            return 2

    return run
