"""mlx_lm.server. It has no window: it reads a prompt of any length, until the model rambles or memory runs out."""

import re

from engines.chat.json import Json, rows
from engines.chat.tool_choice import EVERY_DEMAND
from engines.inference.contract import Engine, Fetch, Inventory, ModelInfo, ProbeResponse, listed_models
from engines.inference.wire.openai import TemplateWire

STARTED_WITH = "default_model"  # its name for --model
# For a chat with no limit, which it would end at 512 tokens. Some bound is needed, as no window stops a runaway.
OUTPUT_LIMIT = 16_384


class MlxLmWire(TemplateWire):
    greedy_by_default = True
    ignores_choice = EVERY_DEMAND
    prefill_progress = re.compile(rb"^: keepalive ([0-9]{1,10})/", re.MULTILINE)

    def streams_the_same(self, body: Json) -> bool:
        return not (body.get("logprobs") or body.get("top_logprobs"))  # its streams leave them out

    def respell(self, body: Json) -> None:
        for name in [name for name, value in body.items() if value is None]:
            del body[name]  # it refuses a null where OpenAI reads "not set"
        if "messages" in body and "max_completion_tokens" not in body:
            body.setdefault("max_tokens", OUTPUT_LIMIT)


class MlxLm(Engine):
    name = "mlxlm"
    title = "mlx-lm"
    usual_ports = (8080,)
    wire = MlxLmWire()
    default_slots = 32

    def is_named_in(self, listing: ProbeResponse) -> bool:
        """It names itself nowhere. Python's own server, these two headers and such bare rows are its mark."""
        headers = listing.headers
        return (
            listing.status == 200
            and headers.get("server", "").startswith("BaseHTTP/")
            and headers.get("access-control-allow-methods") == headers.get("access-control-allow-headers") == "*"
            and all(row.keys() == {"id", "object", "created"} for row in rows(listing.json(), "data"))
        )

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        # With no Hugging Face cache to scan, it breaks off after the headers, and serves all the same.
        names = [name for name, _ in listed_models(listing)] if listing.checked().body else []
        health = await call("/health")
        if health.status == 503:  # the generation thread has died, which the list does not show
            health.checked()
        # The list leaves out some models, even the one that is running, and any name is taken as one to load.
        return Inventory(dict.fromkeys(names or [STARTED_WITH], ModelInfo()), any_name=ModelInfo())
