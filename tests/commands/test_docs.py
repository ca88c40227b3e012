import argparse
import importlib
import re

import pytest

from app.cli import COMMANDS
from engines.inference.registry import USUAL_PORTS
from tests.support.process import ROOT

PAGE = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"(?ms)^## `failwise (\w+)`\n(.*?)(?=^## |\Z)", PAGE))


def options_of(parser):
    for action in parser._actions:
        yield from (option for option in action.option_strings if option.startswith("--"))
        if isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                yield from options_of(each)


def test_every_command_has_a_section():
    assert list(SECTIONS) == list(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_options_are_the_parsers(name):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"app.commands.{name}").add_arguments(parser)
    first_cells = " ".join(re.findall(r"(?m)^\| (`--.*?) \|", SECTIONS[name]))
    assert set(re.findall(r"--[\w-]+", first_cells)) == set(options_of(parser)) - {"--help"}


def test_the_usual_ports_are_the_codes():
    rows = re.findall(r"(?m)^\| ([^|]+) \| ([\d, ]+) \|$", PAGE)
    documented = {title: tuple(map(int, numbers.split(","))) for title, numbers in rows}
    assert documented == USUAL_PORTS
