"""oMLX, on Apple silicon."""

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


class Omlx(Engine):
    name = "omlx"
    always_streams = True
    reports_usage = True
    may_omit_finish_reason = False
    writes_errors_as_text = True

    async def survey(self, call: Call, listing: Page) -> Survey:
        listed = dict(listed_models(listing))
        pool = (await call("/v1/models/status")).json()
        states = {_public_name(row): row for row in rows(pool, "models")}
        models = {name: _describe(row, states.get(name, {})) for name, row in listed.items()}
        return Survey(
            models, memory_used=count(pool.get("current_model_memory")), memory_limit=count(pool.get("final_ceiling"))
        )


def _public_name(state: Json) -> str:
    """/v1/models lists a model under its alias, where it has one."""
    return str(state.get("model_alias") or state.get("id"))


def _describe(row: Json, state: Json) -> ModelInfo:
    return ModelInfo(listed_window(row), loaded=bool(state["loaded"]) if "loaded" in state else None)
