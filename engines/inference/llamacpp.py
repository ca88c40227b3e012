"""llama.cpp's llama-server, with one model or as a router."""

from engines.inference.base import (
    Call,
    Engine,
    Json,
    ModelInfo,
    Page,
    Survey,
    as_window,
    listed_models,
    listed_window,
    section,
)


class LlamaCpp(Engine):
    name = "llamacpp"
    reports_usage = True
    takes_template_options = True
    refuses_overflow = True
    buffers_tool_calls = False
    may_omit_finish_reason = False
    one_token_a_delta = True
    continues_json = True

    async def survey(self, call: Call, listing: Page) -> Survey:
        listed = dict(listed_models(listing))
        page = await call("/props")  # never with ?model=, which makes a router load it
        if page.status in (401, 403):  # the list needs no key, so only this shows a wrong one
            page.checked()
        props = page.json()
        if props.get("role") == "router":
            return Survey(
                {name: ModelInfo(listed_window(row), _is_loaded(row), continues=True) for name, row in listed.items()}
            )
        slot = as_window(section(props, "default_generation_settings").get("n_ctx"))
        models = {
            name: ModelInfo(listed_window(row) or slot, loaded=True, continues=True) for name, row in listed.items()
        }
        return Survey(models, any_name=next(iter(models.values())) if len(models) == 1 else None)

    async def count_tokens(self, call: Call, model: str, text: str) -> int | None:
        tokens = (await call("/tokenize", {"model": model, "content": text})).json().get("tokens")
        return len(tokens) if isinstance(tokens, list) else None

    def ask_to_continue(self, body: Json) -> None:
        # It continues by default, but only this pair works under --no-prefill-assistant too.
        body.update(continue_final_message=True, add_generation_prompt=False)


def _is_loaded(row: Json) -> bool:
    return section(row, "status").get("value") == "loaded"
