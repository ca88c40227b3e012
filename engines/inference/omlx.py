"""oMLX, on Apple silicon."""

import re
from collections.abc import Callable
from urllib.parse import quote

from engines.inference.base import (
    Call,
    Engine,
    Json,
    ModelInfo,
    Page,
    Survey,
    count,
    listed_models,
    listed_window,
    rows,
)

VISION_MODELS_CONTINUE_FROM = (0, 5, 8)


class Omlx(Engine):
    name = "omlx"
    title = "oMLX"
    usual_ports = (8000,)
    owner = "omlx"
    always_streams = True
    reports_usage = True
    answers_while_busy = True
    takes_template_options = True
    refuses_overflow = True
    sample_size = 1_000_000  # it only runs the tokenizer, and replies with a number
    may_omit_finish_reason = False
    writes_errors_as_text = True
    drops_leading_space = True
    strips_whole_replies = True

    async def survey(self, call: Call, listing: Page) -> Survey:
        listed = dict(listed_models(listing))
        pool = (await call("/v1/models/status")).json()
        states = {_public_name(row): row for row in rows(pool, "models")}
        version = _version((await call("/api/status")).json())
        models = {name: _describe(row, states.get(name, {}), version) for name, row in listed.items()}
        return Survey(
            models, memory_used=count(pool.get("current_model_memory")), memory_limit=count(pool.get("final_ceiling"))
        )

    async def count_tokens(self, call: Call, model: str, text: str) -> int | None:
        request = {"model": model, "messages": [{"role": "user", "content": text}]}
        return count((await call("/v1/messages/count_tokens", request)).json().get("input_tokens"))

    async def find_idle(self, call: Call, ours: Callable[[], set[str]]) -> str | None:
        states = rows((await call("/v1/models/status")).json(), "models")
        status = (await call("/api/status")).json()
        # Unloading checks nothing, and these counts are for the whole server: any use might be of that model.
        if status.get("active_requests") != 0 or status.get("waiting_requests") or status.get("models_loading"):
            return None
        in_use = ours()
        idle = [
            state
            for state in states
            if state.get("loaded") is True
            and state.get("pinned") is False
            and state.get("estimated_size") != 0  # a virtual entry
            and in_use.isdisjoint((str(state.get("id")), _public_name(state)))
        ]
        return str(min(idle, key=_last_access).get("id")) if idle else None

    async def unload(self, call: Call, model: str) -> None:
        page = await call(f"/v1/models/{quote(model, safe='')}/unload", {})
        if page.status != 202:  # accepted, and under way
            page.checked()

    def ask_to_continue(self, body: Json) -> None:
        *earlier, last = body["messages"]
        begun = {**last, "partial": True}
        # Templates trim the newlines around a thought, and oMLX refuses a message that it then cannot find.
        if isinstance(thought := last.get("reasoning_content"), str) and isinstance(last.get("content"), str):
            begun |= {"reasoning_content": thought.strip("\n"), "content": last["content"].lstrip("\n")}
        body["messages"] = [*earlier, begun]


def _last_access(state: Json) -> float:
    moment = state.get("last_access")
    return moment if isinstance(moment, int | float) else 0


def _version(status: Json) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", str(status.get("version"))[:32])[:3]))


def _public_name(state: Json) -> str:
    """/v1/models lists a model under its alias, where it has one."""
    return str(state.get("model_alias") or state.get("id"))


def _describe(row: Json, state: Json, version: tuple[int, ...]) -> ModelInfo:
    continues = state.get("engine_type") != "vlm" or version >= VISION_MODELS_CONTINUE_FROM
    return ModelInfo(listed_window(row), bool(state["loaded"]) if "loaded" in state else None, continues)
