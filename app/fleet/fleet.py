"""All the backends, kept under watch."""

import asyncio
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from app.accounts.keys import ClientKeys
from app.accounts.spending import Spending
from app.config import Config
from app.core.context import Lookup, Route, Target
from app.core.logs import log
from app.core.masking import Mask
from app.core.records import RequestRecord
from app.core.waiting import Signal, supervised
from app.fleet.backend import Backend, Clock
from app.fleet.observations import Observations
from app.fleet.routing import Routes
from app.fleet.transport import Connect, Transport
from app.store.contract import Store
from app.store.memory import MemoryStore

MAX_LOGGED = 12  # models
CLOUD_INTERVALS = 60  # between two probes of a cloud that is up. Its list of models can be large


class ActiveRequest(Protocol):
    record: RequestRecord
    target: Target | None  # of its latest attempt


class Fleet:
    def __init__(
        self, config: Config, connect: Connect = Transport, clock: Clock = time.monotonic, store: Store | None = None
    ) -> None:
        """With no `store` it keeps nothing on disk, whatever the config says."""
        self.config = config
        self.clock = clock
        self.mask = Mask.of(config)
        self.version = 0  # counts edits of the config, and changes in what backends serve
        self.changed = Signal()  # an edit, or a backend that has come up or serves something new
        self.after_probe: Callable[[], Awaitable[None]] | None = None
        self._connect = connect
        self.backends = {name: self._new_backend(name, config) for name in config.backends}
        self._first_probes = [backend.probed for backend in self.backends.values()]
        self.store = store or MemoryStore(clock)
        self.spending = Spending(self.store)
        self.keys = ClientKeys(config)
        self._serving: dict[ActiveRequest, None] = {}  # the oldest first
        self._watchers: dict[Backend, asyncio.Task[None]] = {}
        self._reconfigured = asyncio.Event()

    def start(self) -> None:
        for backend in self.backends.values():
            if backend not in self._watchers:
                self._watchers[backend] = asyncio.create_task(
                    supervised("health", functools.partial(self._watch, backend))
                )

    def reconfigure(self, config: Config) -> None:
        """An attempt under way keeps its backend, so the table is replaced and not changed."""
        self.backends = {name: self._kept(name, config) or self._new_backend(name, config) for name in config.backends}
        self.config = config
        self.mask = Mask.of(config)
        self.keys.reconfigure(config)
        self.start()
        self._announce()
        self._reconfigured.set()
        self._reconfigured = asyncio.Event()

    def _announce(self) -> None:
        self.version += 1
        self.changed.notify()

    def _new_backend(self, name: str, config: Config) -> Backend:
        settings = config.backends[name]
        backend = Backend(name, settings, self._connect(settings.url), self.clock, config.timeouts.connect)
        backend.rules = config.rules_for(name)
        return backend

    def _kept(self, name: str, config: Config) -> Backend | None:
        """At the same address it is the same box, and keeps what was learned about it."""
        backend = self.backends.get(name)
        if backend is None or backend.config.url != config.backends[name].url:
            return None
        backend.configure(config.backends[name], config.timeouts.connect)
        backend.rules = config.rules_for(name)
        return backend

    async def aclose(self) -> None:
        watchers = dict(self._watchers)
        for watcher in watchers.values():
            watcher.cancel()
        await asyncio.gather(*watchers.values(), return_exceptions=True)
        for backend in {*watchers, *self.backends.values()}:
            backend.stats.save_if_changed(self.store)
            await backend.aclose()
        await self.store.aclose()

    @property
    def has_started(self) -> bool:
        """It stays true, so that a backend added later does not take us out of a load balancer."""
        return all(probed.is_set() for probed in self._first_probes)

    @property
    def is_probed(self) -> bool:
        return all(backend.probed.is_set() for backend in self.backends.values())

    async def wait_until_probed(self) -> None:
        for backend in list(self.backends.values()):
            await backend.probed.wait()

    @contextmanager
    def serving(self, request: ActiveRequest) -> Iterator[None]:
        self._serving[request] = None
        try:
            yield
        finally:
            del self._serving[request]

    def under_way(self) -> list[RequestRecord]:
        """Oldest first."""
        return sorted((request.record for request in self._serving), key=lambda record: record.began)

    def models_wanted(self, backend: str) -> set[str]:
        """By requests under way, those between two attempts included."""
        return {each.target.model for each in self._serving if each.target and each.target.backend == backend}

    def never_answered(self) -> list[str]:
        """Backends that may hold models we have not heard of."""
        return [name for name, backend in self.backends.items() if backend.config.discover and not backend.inventory]

    def routes(self) -> Routes:
        listings = {name: b.inventory.models for name, b in self.backends.items() if b.inventory and b.config.discover}
        remote = {name for name, backend in self.backends.items() if backend.is_remote}
        return Routes(self.config, listings, remote, self._lone_model() if listings else None)

    def _lone_model(self) -> str | None:
        """A llama-server with one model takes any name. So does failwise, where it stands for nothing else."""
        if self.config.models or len(self.backends) > 1:
            return None
        [backend] = self.backends.values()
        inventory = backend.inventory
        return next(iter(inventory.models)) if inventory and inventory.any_name and backend.engine.own_routes else None

    async def resolve(self, lookup: Lookup) -> Route | None:
        """It waits for backends that are yet to be probed only if no target is known to be up."""
        route = self.routes().find(lookup)
        if not self.is_probed and not (route and any(self.backends[each.backend].takes_work for each in route.targets)):
            await self.wait_until_probed()
            route = self.routes().find(lookup)
        return route if route and (route.targets or route.fallbacks) else None

    async def look_for_new_models(self) -> None:
        """Before a name is called unknown, as its model may have been installed a moment ago."""
        own = (each for each in self.backends.values() if each.up and each.config.discover and not each.is_cloud)
        await asyncio.gather(*(backend.probe_unless_done_since(self.clock()) for backend in own))

    def largest_window(self, route: Route) -> int | None:
        windows = (self.backends[target.backend].window(target.model) for target in route.targets)
        return route.within_limit(max(filter(None, windows), default=None))

    async def observations(self) -> Observations:
        """About every target that clients can reach."""
        routes = self.routes()
        observations = Observations(self.store, self.backends)
        offered = filter(None, map(routes.for_client, routes.names()))
        await observations.refresh({target for route in offered for target in route.reachable})
        return observations

    async def _watch(self, backend: Backend) -> None:
        """Until the backend has left the config, and the last request that began before then has ended."""
        told: object = None
        users: set[ActiveRequest] | None = None
        await backend.stats.restore(self.store)
        while users is None or users & self._serving.keys():
            reconfigured = self._reconfigured  # an edit during the probe calls for another
            was_up = backend.up
            try:
                await backend.check_health()
            except Exception:
                log("probe crashed", logging.ERROR, trace=True, backend=backend.name)
            backend.stats.save_if_changed(self.store)
            windows = {name: backend.window(name) for name in (backend.inventory.models if backend.inventory else ())}
            state = (backend.up, backend.engine, windows)
            if backend.up and (state != told or not was_up):
                self._announce()
            if state != told and backend.up:
                self._log_up(backend, windows)
            told = state
            if self.after_probe:
                await self.after_probe()
            if users is None and self.backends.get(backend.name) is not backend:
                users = set(self._serving)
            interval = self.config.health.interval * (CLOUD_INTERVALS if backend.up and backend.is_cloud else 1)
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):  # wait_for can swallow a cancellation
                    await reconfigured.wait()
        await backend.aclose()
        del self._watchers[backend]

    def _log_up(self, backend: Backend, windows: dict[str, int | None]) -> None:
        named = [f"{name} ({window})" if window else name for name, window in windows.items()]
        models = ", ".join(named[:MAX_LOGGED]) + f" and {len(named) - MAX_LOGGED} more" * (len(named) > MAX_LOGGED)
        log("backend up", backend=backend.name, url=backend.config.url, engine=backend.engine.name, models=models)
