"""llama.cpp's llama-server, with one model or as a router."""

import re
from collections.abc import Callable
from types import MappingProxyType
from urllib.parse import urlencode

import msgspec

from classifier import UpstreamError
from engines.chat.json import Json, count, section
from engines.chat.request import LLAMA_SERVERS_OWN, Endpoint, Request
from engines.inference.contract import (
    Engine,
    Fetch,
    Inventory,
    ModelInfo,
    ProbeResponse,
    as_window,
    listed_models,
    listed_window,
    wait_until_unloaded,
)
from engines.inference.wire.contract import Decoder, Encoded
from engines.inference.wire.llamacpp import OwnReplyDecoder, OwnStreamDecoder
from engines.inference.wire.openai import TemplateWire
from engines.inference.wire.stream import StreamDecoder

ASKED_FOR_BY = {"prompt_progress": "return_progress", "timings": "timings_per_token"}
NO_FILES = frozenset({"file"})
CONTEXT_FLAG = re.compile(r" (?:-c|--ctx-size) (\d{1,10})\b")
SLOTS_FLAG = re.compile(r" (?:-np|--parallel) ([1-9]\d{0,4})\b")
UNIFIED_FLAG = re.compile(r" (?:-kvu|--kv-unified)(?: |$)")


class LlamaCppWire(TemplateWire):
    """It continues an answer by default, but only the template's options work under --no-prefill-assistant too."""

    buffers_tool_calls = False
    ignores_choice = frozenset({"named", "required"})
    one_token_a_delta = True
    continues_json = True
    stream_fields = MappingProxyType({"return_progress": True})
    prefill_progress = re.compile(rb'"prompt_progress": ?\{[^}]{0,200}"processed": ?(\d{1,12})')

    def encode(self, request: Request, model: str, *, continues: bool = False) -> Encoded:
        if request.endpoint is Endpoint.PROPS:
            return Encoded(f"{request.endpoint}?{urlencode({'model': model})}", None)
        return super().encode(request, model, continues=continues)

    def decoder(self, request: Request, model: str, encoded: Encoded, content_type: str) -> Decoder:
        if request.endpoint in LLAMA_SERVERS_OWN:
            return OwnStreamDecoder(request) if request.streams else OwnReplyDecoder()
        decoder = super().decoder(request, model, encoded, content_type)
        if isinstance(decoder, StreamDecoder) and request.streams:
            decoder.wanted_notices = tuple(name for name, flag in ASKED_FOR_BY.items() if request.body.get(flag))
        return decoder

    def streams_the_same(self, body: Json) -> bool:
        # Some builds repeat a prefill in a whole reply and others do not. A stream has no logprob for the last token.
        is_plain = body["messages"][-1]["role"] != "assistant" and body.get("n") in (None, 1)
        return is_plain and not any(map(body.get, ("logprobs", "top_logprobs", "n_probs", "verbose")))

    def respell(self, body: Json) -> None:
        """Some builds enforce `json_object` only with a schema, which would replace the client's own constraint."""
        is_constrained = body.get("json_schema") or body.get("grammar")
        if body.get("response_format") == {"type": "json_object"} and not is_constrained:
            body["response_format"] = {"type": "json_object", "schema": {"type": "object"}}


class LlamaCpp(Engine):
    name = "llamacpp"
    title = "llama-server"
    usual_ports = (8080, 9931)
    wire = LlamaCppWire()
    owner = "llamacpp"
    answers_while_busy = True
    refuses_overflow = True
    sample_size = 250_000  # its reply lists every token, and must stay under 4 MiB at two tokens a character
    shares_its_cache = True
    default_slots = 4
    own_routes = LLAMA_SERVERS_OWN

    def is_named_in(self, listing: ProbeResponse) -> bool:
        return listing.headers.get("server") == "llama.cpp" or super().is_named_in(listing)

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        listed = dict(listed_models(listing))
        page = await call("/props")  # never with ?model=, which makes a router load it
        if page.status in (401, 403):  # the list needs no key, so only this shows a wrong one
            page.checked()
        props = page.json()
        aliases = {alias: name for name, row in listed.items() for alias in _aliases(row) if alias not in listed}
        if props.get("role") == "router":
            models = {
                name: ModelInfo(
                    _routed_window(row),
                    loaded=_is_loaded(row),
                    continues=True,
                    lacks=NO_FILES,
                    slots=slots_in(_command(row)),
                )
                for name, row in listed.items()
            }
            return Inventory(models, aliases=aliases, most_loaded=count(props.get("max_instances")))
        slot = as_window(section(props, "default_generation_settings").get("n_ctx"))
        models = {
            name: ModelInfo(
                listed_window(row) or slot,
                loaded=True,
                continues=True,
                lacks=_lacks(props),
                slots=count(props.get("total_slots")),
            )
            for name, row in listed.items()
        }
        return Inventory(models, next(iter(models.values())) if len(models) == 1 else None, aliases=aliases)

    async def count_prompt(self, call: Fetch, model: str, body: Json) -> int | None:
        prompt = (await call("/apply-template", {**body, "model": model})).json().get("prompt")
        if not isinstance(prompt, str):
            return None
        tokens = (
            (await call("/tokenize", {"model": model, "content": prompt, "add_special": True})).json().get("tokens")
        )
        return len(tokens) if isinstance(tokens, list) else None

    async def count_tokens(self, call: Fetch, model: str, text: str) -> int | None:
        tokens = (await call("/tokenize", {"model": model, "content": text})).json().get("tokens")
        return len(tokens) if isinstance(tokens, list) else None

    async def find_idle(self, call: Fetch, ours: Callable[[], set[str]]) -> str | None:
        for name, row in listed_models(await call("/v1/models")):
            names = {name, *_aliases(row)}
            if _is_loaded(row) and names.isdisjoint(ours()) and await _is_idle(call, name) and names.isdisjoint(ours()):
                return name
        return None

    async def unload(self, call: Fetch, model: str) -> None:
        async def is_loaded() -> bool:
            return model in await _loaded_models(call)

        (await call("/models/unload", {"model": model})).checked()
        await wait_until_unloaded(is_loaded)


def _routed_window(row: Json) -> int | None:
    """A router's `context_length` is the trained window. Until a model runs, only its flags tell the real one."""
    if running := as_window(section(row, "meta").get("n_ctx")):
        return running
    command = _command(row)
    size = CONTEXT_FLAG.search(command)
    parts = 1 if UNIFIED_FLAG.search(command) else slots_in(command) or 1
    return as_window(int(size[1]) // parts) if size else None


def _command(row: Json) -> str:
    flags = section(row, "status").get("args")
    return " ".join(map(str, flags)) if isinstance(flags, list) else ""


def slots_in(command: str) -> int | None:
    found = SLOTS_FLAG.search(command)
    return int(found[1]) if found else None


def _aliases(row: Json) -> list[str]:
    found = row.get("aliases")
    return [alias for alias in found if isinstance(alias, str)] if isinstance(found, list) else []


def _lacks(props: Json) -> frozenset[str]:
    """With a template that has no tools, it drops them and answers 200."""
    told = {
        "tools": section(props, "chat_template_caps").get("supports_tools"),
        "image": section(props, "modalities").get("vision"),
        "audio": section(props, "modalities").get("audio"),
    }
    return NO_FILES | {ability for ability, has_it in told.items() if has_it is False}


async def _loaded_models(call: Fetch) -> list[str]:
    """Only a router tells, so a server with one model has none to unload."""
    return [name for name, row in listed_models(await call("/v1/models")) if _is_loaded(row)]


async def slots_are_idle(call: Fetch, path: str) -> bool:
    """With /slots turned off, or blocked by a prefill, we cannot know."""
    try:
        slots = msgspec.json.decode((await call(path)).checked().body, type=list[Json])
    except (UpstreamError, ValueError, RecursionError):
        return False
    return bool(slots) and all(slot.get("is_processing") is False for slot in slots)


async def _is_idle(call: Fetch, model: str) -> bool:
    return await slots_are_idle(call, f"/slots?{urlencode({'model': model, 'autoload': 'false'})}")


def _is_loaded(row: Json) -> bool:
    return section(row, "status").get("value") == "loaded"
