"""Starts the `failwise` command with its own packages, whatever else on the import path has their names."""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder

PACKAGES = ("classifier", "engines", "app")  # each imports only those before it


def main() -> int:
    # sys.path is left as it is, so that plugins and libraries are found in the user's order.
    for name in PACKAGES:
        _import_from(os.path.dirname(os.path.abspath(__file__)), name)
    from app import cli

    return cli.main()


def _import_from(folder: str, name: str) -> None:
    spec = PathFinder.find_spec(name, [folder])
    if spec is None or spec.loader is None:
        sys.exit(f"failwise: its package {name!r} is missing from {folder}. Install failwise again.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ == "__main__":
    sys.exit(main())
