"""LocalAI. What it does with an overflow or a prefill depends on each model's backend, so neither is relied on."""

from engines.chat.json import rows, section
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


class LocalAI(Engine):
    name = "localai"
    title = "LocalAI"
    usual_ports = (8080,)
    wire = EffortWire()

    async def answers_as_itself(self, call: Fetch) -> bool:
        return "chat_completions" in section((await call("/.well-known/localai.json")).json(), "endpoints")

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        names = [name for name, _ in listed_models(listing)]
        page = (await call("/api/ps")).json()
        if "models" not in page:  # a release without Ollama's routes
            return Inventory(dict.fromkeys(names, ModelInfo()))
        running = {str(row.get("name")) for row in rows(page, "models")}
        return Inventory(
            {name: ModelInfo(await _window(call, name), loaded=_tagged(name) in running) for name in names}
        )

    async def count_tokens(self, call: Fetch, model: str, text: str) -> int | None:
        tokens = (await call("/v1/tokenize", {"model": model, "content": text})).json().get("tokens")
        return len(tokens) if isinstance(tokens, list) else None


def _tagged(name: str) -> str:
    return name if ":" in name else f"{name}:latest"


async def _window(call: Fetch, model: str) -> int | None:
    """/api/show reads the model's settings, and loads nothing."""
    if ":" in model:  # it would drop the tag, and tell of another model
        return None
    shown = (await call("/api/show", {"model": model})).json()
    return as_window(section(shown, "model_info").get("general.context_length"))
