import asyncio
import sys
import threading
import types

import pytest

from app.config import Config
from app.plugins import Limits, Plugins


class Host:
    """Stands where the service does."""

    def __init__(self, monkeypatch):
        self.errors, self.asked, self.now, self.plugins = [], [], 0.0, None
        self._monkeypatch = monkeypatch

    async def load(self, *sources, environ=None, limits=None, **config):
        """A source is a config entry or a register function. Those become the modules p0, p1..."""
        names = [self._module(f"p{i}", each) if callable(each) else str(each) for i, each in enumerate(sources)]
        self.plugins = Plugins(
            Config(plugins=names, **config),
            self._ask,
            lambda *error: self.errors.append(error),
            environ=environ or {},
            clock=lambda: self.now,
            limits=Limits(**{"sweep_seconds": 0.005} | (limits or {})),
        )
        await self.plugins.load()
        return self.plugins

    @staticmethod
    async def until(condition):
        async with asyncio.timeout(10):
            while not condition():
                await asyncio.sleep(0.002)

    def _module(self, name, register):
        module = types.ModuleType(name)
        module.register = register
        self._monkeypatch.setitem(sys.modules, name, module)
        return name

    async def _ask(self, settings, messages, serving):
        self.asked.append((settings.key, serving, asyncio.get_running_loop()))
        return f"about {messages[0]['content']}"


@pytest.fixture
async def host(monkeypatch):
    host = Host(monkeypatch)
    yield host
    if host.plugins:
        await host.plugins.aclose()


@pytest.fixture
def gate():
    """What a plugin that hangs waits for."""
    event = threading.Event()
    yield event
    event.set()
