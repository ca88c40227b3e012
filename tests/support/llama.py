"""Real llama-servers with a small real model."""

import os
from pathlib import Path

import pytest

from tests.support.process import ROOT, Server, free_port


def installed(variable, default):
    path = Path(os.environ.get(variable) or ROOT / ".tools" / default)
    if not path.is_file():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{path} is missing: run scripts/install-real-engine, or set {variable}")
    return path.absolute()


def server_path():
    return installed("FAILWISE_TEST_LLAMA_SERVER", "llama/bin/llama-server")


def model_path():
    return installed("FAILWISE_TEST_MODEL", "model.gguf")


def granite_path():
    """A model that calls tools."""
    return installed("FAILWISE_TEST_GRANITE", "granite.gguf")


class LlamaServer(Server):
    def __init__(self, folder, *flags, window=2048, alias="smol", router=False, granite=False):
        """In router mode the caller's flags name the models, with --models-dir."""
        port = free_port()
        model = [] if router else ["--model", granite_path() if granite else model_path(), "--alias", alias]
        command = [server_path(), *model, "--host", "127.0.0.1", "--port", port, "--threads", 1, "-c", window, *flags]
        super().__init__(command, port, folder / "llama-server.log", env={"LLAMA_CACHE": str(folder)})
