"""Any OpenAI-compatible server. The known engines override what they do differently."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol

from classifier import Failure, Fault, UpstreamError
from engines.chat.json import Json, json_object, rows, section
from engines.chat.request import Endpoint
from engines.inference.wire.contract import Wire
from engines.inference.wire.openai import OpenAIWire

MAX_MODELS = 2000
MAX_NAME = 300
UNLOAD_POLLS = 100
MIN_WINDOW = 16
MAX_WINDOW = 2**31
WINDOW_FIELDS = ("max_model_len", "context_window", "context_length", "max_context_length")


@dataclass(frozen=True, slots=True)
class ProbeResponse:
    """A reply from one of a server's side endpoints."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    def checked(self) -> "ProbeResponse":
        if self.status != 200:
            raise UpstreamError(Failure(self.status, self.headers, self.body))
        return self

    def json(self) -> Json:
        """Empty unless this is a 200 with a JSON object, so that nonsense reads as "not told"."""
        return json_object(self.body) if self.status == 200 else {}


class Fetch(Protocol):
    async def __call__(self, path: str, body: Json | None = None) -> ProbeResponse:
        """GET, or POST with a body. Raises Broken when no reply comes."""


@dataclass(frozen=True, slots=True)
class ModelInfo:
    window: int | None = None
    _: KW_ONLY
    loaded: bool | None = None  # None where the server does not say
    continues: bool = False  # it can go on from the middle of an answer
    lacks: frozenset[str] = frozenset()  # of tools, image, audio and file: what it is known not to take
    judges_fit: bool = False  # it refuses an overflow, though its engine's other models may be cut in silence
    wire: Wire | None = None  # where it is not its engine's usual one
    slots: int | None = None  # requests that it runs at once, where the server tells
    size: int = 0  # bytes of memory that it takes, where the server tells
    is_resizable: bool = False  # each request names the size to run it with, and `window` is the largest
    loaded_window: int | None = None  # the present size of such a model
    gpu_share: float = 0  # of such a model's memory


@dataclass(frozen=True, slots=True)
class Inventory:
    """What a server says about itself."""

    models: Mapping[str, ModelInfo] = field(default_factory=dict)
    any_name: ModelInfo | None = None  # the model that answers whatever name is asked for
    _: KW_ONLY
    memory_used: int | None = None
    memory_limit: int | None = None
    most_loaded: int | None = None  # models at once
    unlisted: Mapping[str, ModelInfo] = field(default_factory=dict)  # models that it serves, and keeps off its list
    wants_a_key: bool = False  # for its status, though not for its list
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names that it answers to, and the listed one
    is_idle: bool = False  # it says that it is running no request at all
    is_partial: bool = False  # it was too busy to tell more than its list, so the last survey is better


class Engine:
    name = "generic"
    title = "An OpenAI-compatible server"
    usual_ports: tuple[int, ...] = ()
    owner = ""  # what it writes as `owned_by` in its list of models
    wire: Wire = OpenAIWire()
    truncates_silently = False  # so its window must be known, and kept to, before a prompt is sent
    assumed_window: int | None = None  # where such an engine will not tell
    refuses_overflow = False  # it is known to, so it can be left to judge what fits
    sample_size = 32_000  # characters of a prompt that it can count at little cost
    answers_while_busy = False  # so that a probe with no answer means that it is asleep
    default_slots: int | None = None  # requests that a model runs at once, as it comes. None where that is many
    own_routes: tuple[Endpoint, ...] = ()  # beyond the OpenAI-compatible ones
    shares_its_cache = False  # its running requests may have one window between them

    def wire_for(self, model: ModelInfo) -> Wire:
        return model.wire or self.wire

    def is_named_in(self, listing: ProbeResponse) -> bool:
        """Whether this /v1/models is surely its own."""
        return bool(self.owner) and any(row.get("owned_by") == self.owner for row in rows(listing.json(), "data"))

    async def answers_as_itself(self, call: Fetch) -> bool:
        """For an engine whose list does not show it. Any server may get this call, so it must be harmless on all."""
        return False

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        """`listing` is its /v1/models. Loads no model, and keeps none loaded."""
        if listing.status in (404, 405):  # no list, but it serves the routes that name it
            return Inventory()
        return Inventory({name: ModelInfo(listed_window(row)) for name, row in listed_models(listing)})

    def describe(self, inventory: Inventory, model: str) -> ModelInfo | None:
        name = inventory.aliases.get(model, model)
        return inventory.models.get(name) or inventory.unlisted.get(name, inventory.any_name)

    async def count_prompt(self, call: Fetch, model: str, body: Json) -> int | None:
        """The tokens of this whole chat, as its template renders it. May load the model."""
        return None

    async def count_tokens(self, call: Fetch, model: str, text: str) -> int | None:
        """May load the model, but never runs it: that would cost it the prompt in its cache."""
        return None

    async def find_idle(self, call: Fetch, ours: Callable[[], set[str]]) -> str | None:
        """A loaded model that is safe to unload. `ours` gives those that we are using, and is asked last of all."""
        return None

    async def unload(self, call: Fetch, model: str) -> None:
        raise NotImplementedError

    async def load(self, call: Fetch, model: str, window: int | None = None) -> None:
        """Makes it tell this model's window.

        Only for one that is cut in silence, or is resizable and takes `window`.
        """
        raise NotImplementedError


async def wait_until_unloaded(is_loaded: Callable[[], Awaitable[bool]]) -> None:
    """Servers answer before the memory is free. Raises Broken if the model stays."""
    for _ in range(UNLOAD_POLLS):
        if not await is_loaded():
            return
        await asyncio.sleep(0.1)
    raise UpstreamError.by(Fault.SILENCE, "the model is still loaded")


def version_in(status: Json) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", str(status.get("version"))[:32])[:3]))


def as_window(value: object) -> int | None:
    return value if type(value) is int and MIN_WINDOW <= value <= MAX_WINDOW else None


def listed_models(listing: ProbeResponse) -> Iterator[tuple[str, Json]]:
    document = listing.checked().json()
    if "data" not in document:
        raise UpstreamError.by(Fault.GARBLED, "/v1/models did not give a list of models")
    for row in rows(document, "data"):
        name = row.get("id")
        if isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable():
            yield name, row


def listed_window(row: Json) -> int | None:
    """The loaded window comes first: llama-server's router gives the trained one as `context_length`."""
    told = (section(row, "meta").get("n_ctx"), *map(row.get, WINDOW_FIELDS))
    return next(filter(None, map(as_window, told)), None)
