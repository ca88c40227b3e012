"""vLLM: one model, always loaded, with any LoRA adapters listed beside it."""

from classifier import Failure, UpstreamError
from engines.chat.json import Json, count
from engines.inference.contract import Engine, Fetch, Inventory, ModelInfo, ProbeResponse, listed_models, listed_window
from engines.inference.wire.openai import TemplateWire

RENDERED = ("messages", "tools", "chat_template_kwargs")  # what a chat's prompt is made from


class Vllm(Engine):
    name = "vllm"
    title = "vLLM"
    usual_ports = (8000,)
    wire = TemplateWire()
    owner = "vllm"
    refuses_overflow = True

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        windows = listed_windows(listing)
        if (await call("/health")).status == 503:  # the list is still served, and this reply has no body
            raise UpstreamError(Failure(503, body="its engine has died, and the server needs a restart"))
        return Inventory({name: ModelInfo(window, loaded=True, continues=True) for name, window in windows.items()})

    async def count_prompt(self, call: Fetch, model: str, body: Json) -> int | None:
        return await _count(call, {"model": model} | {name: body[name] for name in RENDERED if body.get(name)})

    async def count_tokens(self, call: Fetch, model: str, text: str) -> int | None:
        return await _count(call, {"model": model, "prompt": text})


def listed_windows(listing: ProbeResponse) -> dict[str, int | None]:
    """An adapter's row has no window, but names the model that it adapts."""
    listed = dict(listed_models(listing))
    return {
        name: listed_window(row) or listed_window(listed.get(str(row.get("parent")), {}))
        for name, row in listed.items()
    }


async def _count(call: Fetch, body: Json) -> int | None:
    return count((await call("/tokenize", body)).json().get("count"))
