"""Fixtures that start real things on loopback and stop them after the test."""

import shutil

import pytest
from hypothesis import HealthCheck, settings

from app.core.logs import logger

pytest.register_assert_rewrite("tests.support")

from tests.support.llama import LlamaServer  # noqa: E402
from tests.support.ollama import OllamaServer  # noqa: E402
from tests.support.proxy import Proxy, backend  # noqa: E402
from tests.support.simulator import Box  # noqa: E402

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)  # xdist reads the marks in its own hook
def pytest_collection_modifyitems(items):
    """Real engines take a core each, so their tests run one after another."""
    for item in items:
        if {"llama", "ollama"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.xdist_group("real-engine"))


@pytest.fixture(autouse=True)
def _own_folders(tmp_path_factory, monkeypatch):
    """So that no test, and no process that it starts, meets the user's state or config."""
    folder = tmp_path_factory.mktemp("home")
    for name in ("STATE", "CONFIG"):
        monkeypatch.setenv(f"XDG_{name}_HOME", str(folder / name.lower()))


@pytest.fixture(autouse=True)
def _log_level():
    """A command that is run in this process sets it."""
    level = logger.level
    yield
    logger.setLevel(level)


@pytest.fixture
async def box():
    """await box(engine="generic", models={"m": 8192}, key=None, answer=None) -> a running Box."""
    started = []

    async def start(*args, **kwargs):
        started.append(Box(*args, **kwargs))
        return await started[-1].start()

    yield start
    for each in started:
        await each.stop()


@pytest.fixture
async def serve(tmp_path_factory):
    """await serve(*boxes, args=(), env=None, wait=True, **config) -> a running Proxy.

    The boxes become the backends a, b, c... With neither boxes nor config keys there is no config file.
    """
    started = []

    async def start(*boxes, args=(), env=None, command=None, wait=True, **config):
        if boxes:
            named = {chr(ord("a") + index): backend(each) for index, each in enumerate(boxes)}
            config["backends"] = named | config.get("backends", {})
        started.append(Proxy(tmp_path_factory.mktemp("proxy"), config or None, args=args, env=env, command=command))
        return await started[-1].start(wait)

    yield start
    for proxy in started:
        await proxy.close()
        print(proxy.log)  # pytest shows it beside a failure


@pytest.fixture
async def llama(tmp_path_factory):
    """await llama(*flags, window=2048, alias="smol", router=False, granite=False) -> a running LlamaServer."""
    started = []

    async def start(*flags, **options):
        started.append(LlamaServer(tmp_path_factory.mktemp("llama"), *flags, **options))
        return await started[-1].start()

    yield start
    for server in started:
        await server.close()


@pytest.fixture
async def ollama(tmp_path_factory):
    """await ollama(default_window) -> a running OllamaServer, with no models yet."""
    started = []

    async def start(default_window):
        started.append(OllamaServer(tmp_path_factory.mktemp("ollama"), default_window))
        return await started[-1].start()

    yield start
    for server in started:
        await server.close()
        shutil.rmtree(server.log_path.parent / "models", ignore_errors=True)  # copies of the weights
