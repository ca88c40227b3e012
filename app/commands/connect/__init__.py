"""`failwise connect`: a client's settings for this set-up. It writes no file and prints no key."""

import argparse
import asyncio
import sys
from collections.abc import Iterator

from app.commands.configured import add_config_arguments, add_listen_argument, explains_config_errors
from app.commands.connect.clients import CLIENTS
from app.commands.connect.setup import KEY_VARIABLE, Setup, find_setup, listed
from app.core import logs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("client", type=str.lower, choices=CLIENTS, metavar="CLIENT", help=", ".join(CLIENTS))
    parser.add_argument("--model", metavar="NAME", help="the model to start with; default: the first")
    add_config_arguments(parser)
    add_listen_argument(parser)


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    logs.configure("text")
    setup = asyncio.run(find_setup(args))
    print("\n\n".join(f"# {part.where}\n{part.text}" for part in CLIENTS[args.client](setup)), flush=True)
    for note in _notes(setup):
        print(f"note: {logs.printable(note)}", file=sys.stderr)
    return 0


def _notes(setup: Setup) -> Iterator[str]:
    yield from setup.notes
    if setup.needs_key:
        yield f"first set {KEY_VARIABLE} to one of failwise's api_keys, in the shell that starts the client"
    if not setup.window:
        yield f"the window of {setup.model} is not known, so it is left out; start its backend, or set context_window"
    if others := [name for name in setup.windows if name != setup.model]:
        yield f"these settings start with {setup.model}; --model chooses another: {listed(others)}"
