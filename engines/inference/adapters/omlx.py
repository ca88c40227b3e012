"""oMLX, on Apple silicon."""

import time
from collections.abc import Callable
from urllib.parse import quote

from engines.chat.json import Json, count, rows
from engines.inference.contract import (
    Engine,
    Fetch,
    Inventory,
    ModelInfo,
    ProbeResponse,
    as_window,
    listed_models,
    listed_window,
    version_in,
    wait_until_unloaded,
)
from engines.inference.wire.openai import TemplateWire

VISION_MODELS_CONTINUE_FROM = (0, 5, 8)
COUNTED_ENGINES = ("batched", "vlm")  # the others' requests are in no count of active ones
IDLE_AFTER = 180  # seconds since a model's last request began. One that is still being rendered is in no count either


class OmlxWire(TemplateWire):
    always_streams = True
    ignores_choice = frozenset({"named", "required"})
    writes_errors_as_text = True
    drops_leading_space = True
    strips_whole_replies = True
    repeats_cut_reasoning = True

    def ask_to_continue(self, body: Json) -> None:
        *earlier, last = body["messages"]
        begun = {**last, "partial": True}
        # Templates trim the newlines around a thought, and oMLX refuses a message that it then cannot find.
        if isinstance(thought := last.get("reasoning_content"), str) and isinstance(last.get("content"), str):
            begun |= {"reasoning_content": thought.strip("\n"), "content": last["content"].lstrip("\n")}
        body["messages"] = [*earlier, begun]


class Omlx(Engine):
    name = "omlx"
    title = "oMLX"
    usual_ports = (8000,)
    wire = OmlxWire()
    owner = "omlx"
    answers_while_busy = True
    default_slots = 8
    refuses_overflow = True
    sample_size = 1_000_000  # it only runs the tokenizer, and replies with a number

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        listed = dict(listed_models(listing))
        page = await call("/v1/models/status")
        pool = page.json()
        states = {_public_name(row): row for row in rows(pool, "models")}
        status = (await call("/api/status")).json()
        version = version_in(status)
        return Inventory(
            {name: _describe(row, states.get(name, {}), version) for name, row in listed.items()},
            unlisted={name: _describe({}, state, version) for name, state in states.items() if name not in listed},
            wants_a_key=page.status in (401, 403),
            memory_used=count(pool.get("current_model_memory")),
            memory_limit=count(pool.get("final_ceiling")),
            aliases={
                str(state.get("id")): name for name, state in states.items() if str(state.get("id")) not in listed
            },
            is_idle=_is_idle(status),
        )

    async def count_tokens(self, call: Fetch, model: str, text: str) -> int | None:
        request = {"model": model, "messages": [{"role": "user", "content": text}]}
        return count((await call("/v1/messages/count_tokens", request)).json().get("input_tokens"))

    async def find_idle(self, call: Fetch, ours: Callable[[], set[str]]) -> str | None:
        states = rows((await call("/v1/models/status")).json(), "models")
        # Unloading checks nothing, and the counts are for the whole server: any use might be of that model.
        if not _is_idle((await call("/api/status")).json()):
            return None
        names = ours()
        in_use = {_weights(state) for state in states if names & {str(state.get("id")), _public_name(state)}}
        idle = [
            state
            for state in states
            if state.get("loaded") is True
            and state.get("pinned") is False
            and state.get("estimated_size") != 0  # a virtual entry
            and not state.get("source_model_id")
            and state.get("engine_type") in COUNTED_ENGINES
            and _last_access(state) < time.time() - IDLE_AFTER
            and _weights(state) not in in_use
        ]
        return str(min(idle, key=_last_access).get("id")) if idle else None

    async def unload(self, call: Fetch, model: str) -> None:
        async def is_loaded() -> bool:
            states = rows((await call("/v1/models/status")).json(), "models")
            return any(state.get("id") == model and state.get("loaded") for state in states)

        page = await call(f"/v1/models/{quote(model, safe='')}/unload", {})
        if page.status == 202:  # accepted, and under way
            await wait_until_unloaded(is_loaded)
        else:
            page.checked()


def _is_idle(status: Json) -> bool:
    return status.get("active_requests") == 0 and not (status.get("waiting_requests") or status.get("models_loading"))


def _weights(state: Json) -> str:
    """A profile's row is a copy of its base model's, and runs on the same weights."""
    return str(state.get("source_model_id") or state.get("id"))


def _last_access(state: Json) -> float:
    moment = state.get("last_access")
    return moment if isinstance(moment, int | float) else 0


def _public_name(state: Json) -> str:
    """/v1/models lists a model under its alias, where it has one."""
    return str(state.get("model_alias") or state.get("id"))


def _describe(row: Json, state: Json, version: tuple[int, ...]) -> ModelInfo:
    continues = state.get("engine_type") != "vlm" or version >= VISION_MODELS_CONTINUE_FROM
    return ModelInfo(
        listed_window(row) if row else as_window(state.get("max_context_window")),
        loaded=bool(state["loaded"]) if "loaded" in state else None,
        continues=continues,
        size=0 if state.get("source_model_id") else count(state.get("estimated_size")) or 0,  # a profile has no weights
        # It would drop the image, and describe one of its own.
        lacks=frozenset({"image"} if state.get("engine_type") == "batched" else ()),
    )
