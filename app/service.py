"""The parts that live as long as the process, wired together."""

import functools

from app.compression.compactions import Compactions
from app.config import Config
from app.core.logs import RequestLog
from app.core.records import Observer
from app.fleet.fleet import Fleet
from app.observe.metrics import Metrics
from app.observe.recent import Recent
from app.plugins import Plugins
from app.recovery.auxiliary import ask


class Service:
    def __init__(self, config: Config) -> None:
        self.fleet = Fleet(config)
        self.metrics = Metrics(self.fleet)
        self.recent = Recent()
        self.observer = Observer(RequestLog(), self.metrics, self.recent)
        self.compactions = Compactions(self.fleet.store)
        self.plugins = Plugins(config, functools.partial(ask, self.fleet, self.observer), self.metrics.plugin_failed)
        self.config_error: str | None = None  # why the latest edit was refused
        self.needs_restart: list[str] = []  # keys whose edits wait for one
        self.metrics.watch_config(lambda: self.config_error is None)

    @property
    def config(self) -> Config:
        return self.fleet.config

    async def start(self) -> None:
        self.fleet.start()
        await self.plugins.load()

    def reconfigure(self, config: Config) -> None:
        """Raises ConfigError, and then changes nothing."""
        self.plugins.reconfigure(config)
        self.fleet.reconfigure(config)

    async def aclose(self) -> None:
        await self.plugins.aclose()  # first, as hooks may still run tasks
        await self.fleet.aclose()
