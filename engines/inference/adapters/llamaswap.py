"""llama-swap, which starts a server for each model and passes requests on to it.

Only the command of a running model shows which engine that is. Any request under /upstream, or with ?model=, starts the
model, may stop another, and restarts its idle timer. So a probe sends none, and the rest go only to a ready model.
"""

import re
from collections.abc import Callable
from urllib.parse import quote

from engines.chat.json import Json, rows, section
from engines.inference.adapters.llamacpp import slots_are_idle, slots_in
from engines.inference.contract import (
    Engine,
    Fetch,
    Inventory,
    ModelInfo,
    ProbeResponse,
    listed_models,
    listed_window,
    wait_until_unloaded,
)
from engines.inference.wire.openai import TemplateWire

LLAMA_SERVER = re.compile(r"\bllama(?:-server|(?:\.exe)? +server?)\b|/llama\.cpp:server")
CONTINUES = re.compile(rf"{LLAMA_SERVER.pattern}|\bvllm(?: serve|\.entrypoints|-openai)|\bsglang(?: serve|\.launch)")


class LlamaSwapWire(TemplateWire):
    reports_usage = False  # any server may be behind it
    may_omit_finish_reason = True
    ignores_choice = frozenset({"named"})

    def is_own_notice(self, chunk: Json) -> bool:
        """`sendLoadingState` writes as reasoning, but without the id, model and index that an engine's chunks have."""
        choices = rows(chunk, "choices")
        shapes = [(list(choice), list(section(choice, "delta"))) for choice in choices]
        return list(chunk) == ["choices"] and shapes == [(["delta"], ["reasoning_content"])]


class LlamaSwap(Engine):
    name = "llamaswap"
    title = "llama-swap"
    usual_ports = (8080,)
    wire = LlamaSwapWire()
    owner = "llama-swap"
    answers_while_busy = True
    default_slots = 9  # with one more, its own limit, past which it answers 429
    shares_its_cache = True  # as the llama-server behind it does

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        listed = dict(listed_models(listing))
        aliases = _aliases(listing)
        running = await _running(call)
        models = {name: _describe(row, running.get(aliases.get(name, name), {})) for name, row in listed.items()}
        return Inventory(models, aliases={alias: name for alias, name in aliases.items() if name in models})

    async def count_tokens(self, call: Fetch, model: str, text: str) -> int | None:
        model = _aliases(await call("/v1/models")).get(model, model)
        if model not in await _ready_llama_servers(call):
            return None
        tokens = (await call(f"/upstream/{quote(model)}/tokenize", {"content": text})).json().get("tokens")
        return len(tokens) if isinstance(tokens, list) else None

    async def find_idle(self, call: Fetch, ours: Callable[[], set[str]]) -> str | None:
        """An unload cuts off other clients' requests, and only a llama-server tells whether it has any."""
        aliases = _aliases(await call("/v1/models"))

        def is_ours(model: str) -> bool:
            return any(aliases.get(name, name) == model for name in ours())

        for model in await _ready_llama_servers(call):
            if not is_ours(model) and await _is_idle(call, model) and not is_ours(model):
                return model
        return None

    async def unload(self, call: Fetch, model: str) -> None:
        async def is_loaded() -> bool:
            return model in await _running(call)

        (await call(f"/api/models/unload/{quote(model)}", {})).checked()
        await wait_until_unloaded(is_loaded)


def _own_fields(row: Json) -> Json:
    return section(section(row, "meta"), "llamaswap")


def _aliases(listing: ProbeResponse) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, row in listed_models(listing):
        if isinstance(aliases := _own_fields(row).get("aliases"), list):
            found |= {alias: name for alias in aliases if isinstance(alias, str)}
    return found


def _describe(row: Json, process: Json) -> ModelInfo:
    """The list says "loaded" of a model that is still starting. Peers, selectors and profiles have no process."""
    is_local = _own_fields(row).get("type") in (None, "model", "alias")
    loaded = process.get("state") == "ready" if is_local else None
    command = str(process.get("cmd"))
    slots = slots_in(command) if LLAMA_SERVER.search(command) else None
    return ModelInfo(listed_window(row), loaded=loaded, continues=bool(CONTINUES.search(command)), slots=slots)


async def _running(call: Fetch) -> dict[str, Json]:
    return {str(row.get("model")): row for row in rows((await call("/running")).json(), "running")}


async def _ready_llama_servers(call: Fetch) -> list[str]:
    running = (await _running(call)).items()
    return [name for name, row in running if row.get("state") == "ready" and LLAMA_SERVER.search(str(row.get("cmd")))]


async def _is_idle(call: Fetch, model: str) -> bool:
    return await slots_are_idle(call, f"/upstream/{quote(model)}/slots")
