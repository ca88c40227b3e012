"""One box: how to reach it, and what it last said about itself."""

import asyncio
import functools
import logging
import math
from collections.abc import Callable
from dataclasses import replace

import httpx
import msgspec
from cachetools import LRUCache

from app.config import BackendConfig
from app.core.logs import log
from app.core.waiting import Signal, time_limit
from app.fleet.admission import AdmissionQueue
from app.fleet.cache_misses import CacheMisses
from app.fleet.target_stats import Residency, StatsByModel, believable_ratio
from app.fleet.transport import CONNECT_TIMEOUT, NETWORK_ERRORS, as_upstream_error, is_local, lookup_time, read_up_to
from app.scheduling.slots import AssumedSlots
from classifier import Cause, Failure, Fault, OwnRule, Reason, UpstreamError, Verdict, classify
from engines.chat.json import Json
from engines.chat.request import Endpoint, Request
from engines.chat.size import text_tokens
from engines.inference.contract import MAX_MODELS, Inventory, ModelInfo, ProbeResponse
from engines.inference.registry import ENGINES, GENERIC, recognise
from engines.inference.wire.contract import JSON

PROBE_TIMEOUT = 5
PROBE_SERVES_FOR = 0.5  # seconds
UNLOAD_TIMEOUT = 60
ASLEEP_AFTER = 3  # probes in a row with no answer, and no byte of any reply meanwhile
FAILED_LOAD = (Reason.SERVER_ERROR, Reason.UNKNOWN, Reason.TIMEOUT, Reason.FORMAT_ERROR, Reason.CONTEXT_OVERFLOW)
MAX_PAGE = 4 * 2**20
ABANDONED_AFTER = 10  # seconds
ABANDONED = Failure(body="its model was unloaded, and it is running no request", fault=Fault.DROPPED)
ASLEEP = Failure(body="it has stopped answering its probes", fault=Fault.UNREACHABLE)

Clock = Callable[[], float]


class Backend:
    def __init__(
        self, name: str, config: BackendConfig, transport: httpx.AsyncBaseTransport, clock: Clock, connect: float
    ) -> None:
        self.name = name
        self.engine = GENERIC
        self.rules: tuple[OwnRule, ...] = ()  # the operator's, for this box
        self.inventory: Inventory | None = None  # kept through an outage
        self.up = False
        self.problem: Verdict | None = None  # why it is not up
        self.down_since: float | None = None
        self.came_up = Signal()
        self.probed = asyncio.Event()
        self.stats = StatsByModel(config.url, clock)
        self.misses = CacheMisses(clock)
        self.queue = AdmissionQueue(config.max_concurrency, clock, self)
        self._residency = Residency()
        self._assumed_slots = LRUCache[str, AssumedSlots](MAX_MODELS)
        self.was_heard = False  # since the last probe: a box that is too busy for one is still alive
        self.has_filled_a_pool = False  # an error has shown that its requests share a cache
        self.answers_unlisted = False  # it has answered while it listed no models
        self._has_listing = False  # some servers have no such route
        self._clock = clock
        self._missed_probes = 0
        self._probing = asyncio.Lock()
        self._probed_at = -math.inf
        self._evicting = asyncio.Lock()
        self._transport = transport
        self._is_recognised = False  # its engine is what the probes found, and not what the config says
        self.configure(config, connect)

    def configure(self, config: BackendConfig, connect_timeout: float) -> None:
        self.config = config
        self.connect_timeout = connect_timeout
        self.engine = ENGINES.get(config.engine, self.engine)
        self._is_recognised &= config.engine == "auto"
        self.is_remote = bool(config.paid) or not is_local(httpx.URL(config.url).host)
        self.queue.limit = config.max_concurrency
        self.queue.admit_waiting()
        self._headers = {"accept-encoding": "identity", "user-agent": "failwise"}
        if config.api_key:
            self._headers["authorization"] = f"Bearer {config.api_key}"
        self._headers |= {name.lower(): value for name, value in config.headers.items()}

    def classify(self, failure: Failure) -> Verdict:
        return classify(failure, self.rules)

    def describe(self, model: str) -> ModelInfo:
        info = (self.inventory and self.engine.describe(self.inventory, model)) or ModelInfo()
        return info if self.config.continues is None else replace(info, continues=self.config.continues)

    def window(self, model: str) -> int | None:
        info = self.describe(model)
        stats = self.stats[model]
        stats.last_window = info.window or stats.last_window
        if info.is_resizable:
            return stats.sizes.largest(min(filter(None, (info.window, self.config.context_window)), default=None))
        if override := self.config.context_window:
            if info.window and info.loaded and self.cuts_silently(model):
                return min(override, info.window)
            return min(override, stats.stated_window(info.window) or override)
        return stats.stated_window(info.window) or stats.last_window

    @property
    def is_cloud(self) -> bool:
        return self.is_remote and self.engine is GENERIC

    @property
    def takes_work(self) -> bool:
        return self.up and not self.config.drain

    @property
    def has_empty_listing(self) -> bool:
        """It says that it has no models, and no answer has shown otherwise."""
        return bool(self._has_listing and self.inventory and not self.inventory.models and not self.answers_unlisted)

    def is_loaded(self, model: str) -> bool:
        return self._residency.is_loaded(model, self.describe(model).loaded)

    def asking_for(self, model: str) -> None:
        self._residency.asking_for(model, self.describe(model).loaded)

    def slots(self, model: str) -> int | AssumedSlots | None:
        if told := self.describe(model).slots:
            return told
        if default := self.engine.default_slots:
            return self._assumed_slots.setdefault(model, AssumedSlots(default))
        return None

    def holds_together(self, models: set[str]) -> bool:
        """True unless it has told that it cannot."""
        inventory = self.inventory
        if len(models) < 2 or not inventory:
            return True
        infos = [self.describe(name) for name in {inventory.aliases.get(model, model) for model in models}]
        if len(infos) < 2 or all(info.loaded for info in infos):
            return True
        return len(infos) <= (inventory.most_loaded or math.inf) and sum(info.size for info in infos) <= (
            inventory.memory_limit or math.inf
        )

    def longest_load(self) -> float:
        return max((self.stats[model].speeds.load or 0 for model in self.queue.models_in_use()), default=0)

    def may_continue(self, model: str) -> bool:
        """One that has never answered may turn out to."""
        return self.inventory is None or self.describe(model).continues

    def may_serve(self, route: Endpoint) -> bool:
        """Of an engine's own routes. Their output cannot be limited, so a cap rules them out."""
        is_capped = self.config.paid and self.config.paid.daily_tokens is not None
        return not is_capped and (route in self.engine.own_routes or not (self.inventory or self.up))

    def cuts_silently(self, model: str) -> bool:
        return self.engine.truncates_silently and not self.describe(model).judges_fit

    def hides_window(self, model: str) -> bool:
        """It must be asked before each request, as another client may have loaded the model with another window."""
        info = self.describe(model)
        if info.is_resizable:
            return not info.loaded_window or self.stats[model].sizes.is_grown(info)
        return self.cuts_silently(model) and not self.config.context_window

    async def send(self, path: str, body: bytes | None, content_type: str = JSON) -> httpx.Response:
        """Returns once the headers have come. The caller closes the response."""
        config = self.config
        url = _parsed(config.api_url + path[3:] if path.startswith("/v1/") else config.url + path)
        request = httpx.Request(
            "GET" if body is None else "POST",
            url,
            headers=self._headers if body is None else {**self._headers, "content-type": content_type},
            content=body,
            extensions={CONNECT_TIMEOUT: self.connect_timeout},
        )
        return await self._transport.handle_async_request(request)

    async def call(self, path: str, body: Json | None = None, *, timeout: float | None = None) -> ProbeResponse:
        silence = Failure(body=f"no answer from {path}", fault=Fault.SILENCE)
        try:
            with time_limit(
                timeout or max(PROBE_TIMEOUT, self.connect_timeout + 1) + lookup_time(self.config.url), silence
            ):
                response = await self.send(path, None if body is None else msgspec.json.encode(body))
                try:
                    return ProbeResponse(response.status_code, response.headers, await read_up_to(response, MAX_PAGE))
                finally:
                    await response.aclose()
        except NETWORK_ERRORS as error:
            raise as_upstream_error(error) from error

    async def probe_unless_done_since(self, moment: float) -> None:
        """Requests that wait for a box share their probes."""
        async with self._probing:
            if self._probed_at <= max(moment, self._clock() - PROBE_SERVES_FOR):
                await self.probe()

    async def probe(self) -> None:
        was_up = self.up
        try:
            listing = await self.call("/v1/models")
            if self.inventory and self.inventory.models:
                listing.checked()  # it had a list, so even a 404 is an outage
            if self.config.engine == "auto" and listing.status < 500:
                self.engine = await recognise(
                    self.call, listing, self.engine if self.up and self._is_recognised else None
                )
                self._is_recognised = True
            inventory = await self.engine.take_inventory(self.call, listing)
            loaded = sum(info.loaded is True for info in inventory.models.values())
            self._residency.inventoried(loaded, is_busy=bool(self.queue.running))
            if not (inventory.is_partial and self.inventory):
                self.inventory = inventory
                self._has_listing = listing.status == 200
                self.answers_unlisted &= not inventory.models
            for name, info in inventory.models.items():
                if info.loaded_window:
                    self.stats[name].sizes.observe(info)
        except UpstreamError as broken:
            verdict = self.classify(broken.failure)
            is_excused = verdict.fault is Fault.SILENCE and self._may_be_only_busy()
            if not is_excused and verdict.fault is not Fault.NO_SOCKETS:
                self.mark_down(verdict)
        else:
            self.up = True
            self.problem = None
            self.down_since = None
            if not was_up:
                self.came_up.notify()
        finally:
            self.probed.set()
        self._probed_at = self._clock()

    def _may_be_only_busy(self) -> bool:
        return self.was_heard or (bool(self.queue.running) and not self.engine.answers_while_busy)

    async def check_health(self) -> None:
        """A probe, and an end to the requests in flight once the box has proved asleep."""
        await self.probe()
        fault = self.problem and self.problem.fault
        is_silent = fault is Fault.UNREACHABLE or (fault is Fault.SILENCE and self.engine.answers_while_busy)
        self._missed_probes = self._missed_probes + 1 if is_silent and not self.was_heard else 0
        self.was_heard = False
        if self._missed_probes >= ASLEEP_AFTER:
            self.queue.interrupt_all(ASLEEP)
        self._end_abandoned_requests()
        self.queue.admit_waiting()  # the turns may have lapsed

    def _end_abandoned_requests(self) -> None:
        """When its model is unloaded, a server may drop a request and go on sending it keep-alives for ever."""
        is_idle = self.up and self.inventory and self.inventory.is_idle
        now = self._clock()
        for slot in self.queue.running:
            if not (is_idle and slot.wait and slot.wait.is_waiting and self.describe(slot.claim.model).loaded is False):
                slot.abandoned_since = None
            elif slot.abandoned_since is None:
                slot.abandoned_since = now
            elif now - slot.abandoned_since >= ABANDONED_AFTER:
                slot.wait.interrupt(ABANDONED)

    def shared_pool(self, model: str) -> int | None:
        """Tokens that the requests running on this model may have to share."""
        return self.window(model) if self.engine.shares_its_cache or self.has_filled_a_pool else None

    async def evict_idle(self, wanted: Callable[[], set[str]]) -> bool:
        """Whether a model was unloaded. Nobody is admitted meanwhile, as their model may be the one that is going."""
        async with self._evicting:
            try:
                with self.queue.paused():
                    model = await self.engine.find_idle(self.call, lambda: self.queue.models_in_use() | wanted())
                    if model is None:
                        return False
                    await self.engine.unload(functools.partial(self.call, timeout=UNLOAD_TIMEOUT), model)
            except UpstreamError as broken:
                log("eviction failed", logging.WARNING, backend=self.name, reason=self.classify(broken.failure).reason)
                return False
        log("model evicted", backend=self.name, model=model)
        return True

    def mark_down(self, why: Verdict) -> None:
        if self.up:
            self.queue.changed.notify()
            self._assumed_slots.clear()  # it may come back with other settings
        self.up = False
        self.problem = why
        if self.down_since is None:
            self.down_since = self._clock()

    async def load(self, model: str, timeout: float) -> None:
        if not self.describe(model).loaded_window:
            await self.engine.load(functools.partial(self.call, timeout=timeout), model)
        await self.probe()

    async def grow(self, model: str, window: int, timeout: float) -> None:
        """Loads the model with a larger window. One that does not load, or leaves the GPU, is ruled out for a while."""
        call = functools.partial(self.call, timeout=timeout)
        sizes = self.stats[model].sizes
        info = self.describe(model)
        sizes.observe(info)  # probes observe only the listed name, and a config may leave out the tag
        before = info.loaded_window or sizes.usual
        try:
            with sizes.growing(window):
                await self.engine.load(call, model, window)
                await self.probe()
        except UpstreamError as error:
            verdict = self.classify(error.failure)
            if not (verdict.cause is Cause.MEMORY_CEILING or verdict.reason in FAILED_LOAD):
                raise
            why = "it did not load"
        else:
            if not sizes.has_left_the_gpu(self.describe(model)):
                log("window grown", backend=self.name, model=model, window=window)
                return
            why = "the model left the GPU"
        sizes.rule_out(window)
        log("window not grown", logging.WARNING, backend=self.name, model=model, window=window, reason=why)
        await self.engine.load(call, model, before)
        await self.probe()

    async def measure(self, model: str, request: Request, timeout: float) -> float | None:
        """Real tokens for each estimated one: in the whole prompt if the backend will count it, or else in a sample."""
        call = functools.partial(self.call, timeout=timeout)
        if (
            request.messages
            and not request.has_media
            and (whole := await self.engine.count_prompt(call, model, request.body))
        ):
            return whole / request.estimated_tokens
        sample = request.sample(self.engine.sample_size)
        return believable_ratio(text_tokens(sample), await self.engine.count_tokens(call, model, sample) or 0)

    async def aclose(self) -> None:
        await self._transport.aclose()


_parsed = functools.lru_cache(maxsize=256)(httpx.URL)
