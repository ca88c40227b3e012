"""`failwise tasks`: the auxiliary tasks, with their settings as layered."""

import argparse
import asyncio
import contextlib
import dataclasses
import json
import os
import sys
from typing import TextIO

from app.commands.configured import add_config_argument, explains_config_errors, export_env_file
from app.commands.printing import table
from app.config import Config, find_config, load_config
from app.core import logs
from app.plugins import Plugins
from engines.chat.json import Json

COLUMNS = ("KEY", "NAME", "MODEL", "TIMEOUT", "DESCRIPTION")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with each task's extra_body")


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    export_env_file(find_config(args.config))
    config = load_config(args.config, to_serve=False)
    logs.configure("text")
    logs.logger.setLevel("WARNING")
    with _take_stdout() as out:
        tasks = asyncio.run(load_tasks(config))
        print(json.dumps(tasks, indent=2) if args.json else _table(tasks), file=out)
    return 0


def _take_stdout() -> TextIO:
    """Whatever a plugin prints goes to stderr, also from a thread, a child process or at the exit."""
    out = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return out


async def load_tasks(config: Config) -> list[Json]:
    async with contextlib.aclosing(Plugins(config, _no_model, lambda plugin, kind: None)) as plugins:
        await plugins.load()
    return [
        {"key": task.key, "display_name": task.display_name, "description": task.description}
        | dataclasses.asdict(plugins.task(task.key))
        for task in plugins.tasks
    ]


async def _no_model(*_: object) -> str:
    raise RuntimeError("this command calls no model")


def _table(tasks: list[Json]) -> str:
    rows = [(t["key"], t["display_name"], t["model"], f"{t['timeout']:g}s", t["description"]) for t in tasks]
    return "\n".join(table([COLUMNS, *rows]))
