"""No test here may reach an engine's real default port."""

import asyncio
import logging
import os
import sys

import pytest
import yaml

from app.cli import main
from engines.inference import registry
from tests.support.process import clean_environment, free_port

LAUNCHER = "from engines.inference import registry; registry.USUAL_PORTS = {}; from app.cli import main; exit(main())"


@pytest.fixture(autouse=True)
def usual_ports(monkeypatch):
    """usual_ports(*boxes) makes theirs the usual ports, and gives a command that runs failwise with the same."""
    monkeypatch.setattr(registry, "USUAL_PORTS", {})

    def use(*boxes):
        registry.USUAL_PORTS |= {f"server{n}": (getattr(each, "port", each),) for n, each in enumerate(boxes)}
        return [sys.executable, "-c", LAUNCHER.format(registry.USUAL_PORTS)]

    return use


@pytest.fixture
def doctor(monkeypatch, tmp_path, capsys):
    """await doctor(*args, **config) -> its exit status, and its output with the lines unwrapped."""
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - clean_environment().keys():
        if not name.startswith("FAILWISE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("FAILWISE_LISTEN", f"127.0.0.1:{free_port()}")
    monkeypatch.setattr(logging.root, "handlers", [])

    async def run(*args, **config):
        if config:
            (tmp_path / "failwise.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        status = await asyncio.to_thread(main, ["doctor", *args])
        output = "".join(capsys.readouterr())
        print(output, file=sys.__stdout__)  # pytest shows it beside a failure
        return status, " ".join(output.split())

    return run
