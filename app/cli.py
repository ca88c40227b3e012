"""The `failwise` command."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

COMMANDS = {
    "serve": "run the proxy",
    "service": "keep it running, under launchd or systemd",
    "demo": "watch it recover from failures of simulated boxes",
    "doctor": "check the config and the backends, and say how to cure each problem",
    "connect": "print the settings that point a client at this failwise",
    "classify": "explain the verdict on a backend's error",
    "tasks": "list the auxiliary tasks and their settings",
    "usage": "print the tokens that each key used, by day, model and backend",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="failwise", description="A proxy that recovers from inference failures.")
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:  # `classify` need not wait for the server's imports
            module = importlib.import_module(f"app.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    if args.version:
        print("failwise", importlib.import_module("importlib.metadata").version("failwise"))
        return 0
    if "run" not in args:
        parser.print_help()
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(args.run(args))
    except KeyboardInterrupt:
        return 130
