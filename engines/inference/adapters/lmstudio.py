"""LM Studio. It answers an unknown route with a 200, so only a page's shape shows that the route exists.

Nothing is unloaded here: it does not say whether another client is using a model, and it evicts by itself.
"""

from engines.chat.json import Json, count, rows, section
from engines.inference.contract import (
    Engine,
    Fetch,
    Inventory,
    ModelInfo,
    ProbeResponse,
    as_window,
    listed_models,
)
from engines.inference.wire.openai import EffortWire

SMALLEST_DEFAULT_WINDOW = 4096
UNKNOWN_ROUTE = "Unexpected endpoint or method"


class LmStudioWire(EffortWire):
    reports_usage = True


class LmStudio(Engine):
    name = "lmstudio"
    title = "LM Studio"
    usual_ports = (1234,)
    wire = LmStudioWire()
    truncates_silently = True
    assumed_window = SMALLEST_DEFAULT_WINDOW
    shares_its_cache = True
    default_slots = 4

    async def answers_as_itself(self, call: Fetch) -> bool:
        page = (await call("/api/v1/models")).json()
        return _is_catalogue(page) or str(page.get("error")).startswith(UNKNOWN_ROUTE)

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        names = [name for name, _ in listed_models(listing)]
        told = await _catalogue(call)
        return Inventory({name: self.describe(told, name) or ModelInfo() for name in names}, told.any_name)

    def describe(self, inventory: Inventory, model: str) -> ModelInfo | None:
        """A variant, `key@quantization`, may not be listed."""
        return inventory.models.get(model) or inventory.models.get(model.partition("@")[0], inventory.any_name)

    async def load(self, call: Fetch, model: str, window: int | None = None) -> None:
        """By a chat, as its load route makes a second instance, and one that never expires or is evicted."""
        info = self.describe(await _catalogue(call), model)
        if info and info.loaded is False:
            greeting = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
            (await call("/v1/chat/completions", greeting)).checked()


def _is_catalogue(page: Json) -> bool:
    return any("loaded_instances" in row for row in rows(page, "models"))


async def _catalogue(call: Fetch) -> Inventory:
    """By key and by instance. `max_context_length` is only the most that a model could be loaded with."""
    page = (await call("/api/v1/models")).json()
    if _is_catalogue(page):
        found = [(row, _describe(row)) for row in rows(page, "models")]
    else:
        found = [(row, _describe_before_0_4(row)) for row in rows((await call("/api/v0/models")).json(), "data")]
    # A name that it does not know may be answered by any chat model that is loaded.
    windows = (info.window for row, named in found if row.get("type") in ("llm", "vlm") for info in named.values())
    smallest = min(filter(None, windows), default=None)
    return Inventory(
        {name: info for _, named in found for name, info in named.items()},
        any_name=ModelInfo(smallest, loaded=True) if smallest else None,
    )


def _describe_before_0_4(row: Json) -> dict[str, ModelInfo]:
    return {
        str(row.get("id")): ModelInfo(as_window(row.get("loaded_context_length")), loaded=row.get("state") == "loaded")
    }


def _describe(row: Json) -> dict[str, ModelInfo]:
    lacks = frozenset({"image"} if section(row, "capabilities").get("vision") is False else ())
    windows = {
        str(instance.get("id")): as_window(section(instance, "config").get("context_length"))
        for instance in rows(row, "loaded_instances")
    }
    # Unless an instance has the key for its name, any of them might answer to it.
    named = {str(row.get("key")): min(filter(None, windows.values()), default=None), **windows}
    told = [count(section(instance, "config").get("parallel")) for instance in rows(row, "loaded_instances")]
    slots = sum(filter(None, told)) if all(told) else None
    return {
        name: ModelInfo(window, loaded=bool(windows), lacks=lacks, slots=slots or None)
        for name, window in named.items()
    }
