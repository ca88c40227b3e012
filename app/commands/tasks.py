"""`failwise tasks`: the auxiliary tasks, with their settings as layered."""

import argparse
import asyncio
import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any, TextIO

from app.commands.configured import explains_config_errors
from app.config import Config, load_config
from app.core import logs
from app.plugins import Plugins

COLUMNS = {"KEY": "key", "NAME": "display_name", "MODEL": "model", "TIMEOUT": "timeout", "DESCRIPTION": "description"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: $FAILWISE_CONFIG, or ./failwise.yaml")
    parser.add_argument("--json", action="store_true", help="print JSON, with each task's extra_body")


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    config = load_config(args.config, to_serve=False)
    logs.configure("text")
    logs.logger.setLevel("WARNING")
    with _take_stdout() as out:
        tasks = asyncio.run(_listed(config))
        print(json.dumps(tasks, indent=2) if args.json else _table(tasks), file=out)
    return 0


def _take_stdout() -> TextIO:
    """Whatever a plugin prints goes to stderr, also from a thread, a child process or at the exit."""
    out = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return out


async def _listed(config: Config) -> list[dict[str, Any]]:
    plugins = Plugins(config, _no_model, lambda plugin, kind: None)
    try:
        await plugins.load()
    finally:
        await plugins.aclose()
    return [
        {"key": task.key, "display_name": task.display_name, "description": task.description}
        | dataclasses.asdict(plugins.task(task.key))
        for task in plugins.tasks
    ]


async def _no_model(*_: object) -> str:
    raise RuntimeError("`failwise tasks` calls no model")


def _table(tasks: list[dict[str, Any]]) -> str:
    shown = (task | {"timeout": f"{task['timeout']:g}s"} for task in tasks)
    rows = [list(COLUMNS), *([logs.printable(task[field]) for field in COLUMNS.values()] for task in shown)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
