"""The parts that live as long as the process, wired together."""

from app.config import Config
from app.fleet.fleet import Fleet
from app.observe.logs import RequestLog
from app.observe.metrics import Metrics
from app.observe.records import Observer


class Service:
    def __init__(self, config: Config) -> None:
        self.fleet = Fleet(config)
        self.metrics = Metrics(self.fleet)
        self.observer = Observer(RequestLog(), self.metrics)

    @property
    def config(self) -> Config:
        return self.fleet.config

    async def start(self) -> None:
        self.fleet.start()

    async def aclose(self) -> None:
        await self.fleet.aclose()
