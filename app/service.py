"""The parts that live as long as the process, wired together."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from app.accounts.usage import DailyUsage
from app.compression.compressor import Compressor
from app.compression.remembered import RememberedHistory
from app.config import Config
from app.core.context import Lookup, RequestContext
from app.core.logs import RequestLog
from app.core.records import Observer, Serving
from app.diagnostics.notice_log import NoticeLog
from app.diagnostics.troubles import Troubles
from app.fleet.fleet import Fleet
from app.observe import tracing
from app.observe.history import RecentByKey
from app.observe.kept import KeptRequests
from app.observe.metrics import Metrics
from app.observe.status import ConfigFaults
from app.plugins import Plugins
from app.recovery.tasks import SAME_MODEL, ask
from app.rewrite import fingerprint
from engines.context.contract import SUMMARY_TASK


class Service:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.started = int(time.time())
        self.requests_with_clients = 0
        self.has_stored_a_response = False
        self.metrics = Metrics(self.fleet)
        self.recent = RecentByKey()
        self.kept = KeptRequests(fleet.store)
        self.troubles = Troubles(fleet)
        fleet.after_probe = NoticeLog(fleet, self.troubles).update
        self._tracers = tracing.from_environment()
        self.observer = Observer(
            RequestLog(), self.metrics, self.recent, self.troubles, self.kept, DailyUsage(fleet.store), *self._tracers
        )
        self.refusals = Observer(RequestLog(), self.recent)  # of requests that are no inference, so are in no metric
        self._compacting = WeakValueDictionary[str, asyncio.Lock]()
        self.plugins = Plugins(fleet.config, functools.partial(ask, fleet, self.observer), self.metrics.plugin_failed)
        self.config_error: str | None = None  # why the latest edit was refused
        self.needs_restart: list[str] = []  # keys whose edits wait for one
        self.metrics.watch_config(lambda: self.config_error is None)

    @property
    def config(self) -> Config:
        return self.fleet.config

    @property
    def config_faults(self) -> ConfigFaults:
        plugins = [
            ": ".join(filter(None, (each.place, f"the plugin {each.plugin} did not load", each.cause)))
            for each in self.plugins.load_errors
        ]
        return ConfigFaults(self.config_error, plugins, self.needs_restart)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises ConfigError."""
        async with contextlib.aclosing(self):
            self.fleet.start()
            await asyncio.gather(self.plugins.load(), self.kept.load())
            yield

    def reconfigure(self, config: Config) -> None:
        """Raises ConfigError, and then changes nothing."""
        self.plugins.reconfigure(config)
        self.fleet.reconfigure(config)

    def compressor_for(self, context: RequestContext) -> Compressor | None:
        if not context.compresses:
            return None
        request = context.request
        plugins = self.plugins
        scope = fingerprint.digest(context.caller.id, context.route.name, context.config.compression.engine)
        serving = Serving(context.route.name, context.caller)
        return Compressor(
            request=request,
            engine=plugins.engine_name(context.conversation),
            run_engine=functools.partial(plugins.compress, context.conversation),
            run_task=functools.partial(plugins.run_task, serving=serving),
            ask_cached=lambda prompt: ask(self.fleet, self.observer, plugins.task(SUMMARY_TASK), prompt, serving),
            summariser_window=self._summariser_window,
            remembered=RememberedHistory(self.fleet.store, self._compacting, scope, request),
            recalls=context.config.compression.recall,
        )

    def _summariser_window(self) -> int | None:
        model = self.plugins.task(SUMMARY_TASK).model
        route = None if model == SAME_MODEL else self.fleet.routes().find(Lookup(model, from_config=True))
        return self.fleet.largest_window(route) if route else None

    async def aclose(self) -> None:
        await self.plugins.aclose()  # first, as hooks may still run tasks
        await self.kept.aclose()
        await self.fleet.aclose()
        for tracer in self._tracers:
            await tracer.aclose()
