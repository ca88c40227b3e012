"""What differs between inference servers. Their names appear here and nowhere else in the logic."""

from engines.inference.base import Broken, Call, Engine, Json, ModelInfo, Page, Survey, rows
from engines.inference.llamacpp import LlamaCpp
from engines.inference.ollama import Ollama
from engines.inference.omlx import Omlx

__all__ = ["ENGINES", "GENERIC", "Broken", "Call", "Engine", "Json", "ModelInfo", "Page", "Survey", "recognise"]

GENERIC = Engine()
ENGINES = {engine.name: engine for engine in (Omlx(), LlamaCpp(), Ollama(), GENERIC)}
OWNERS = {"omlx": "omlx", "llamacpp": "llamacpp", "library": "ollama"}


async def recognise(call: Call, listing: Page, known: Engine | None) -> Engine:
    """Which engine gave this /v1/models. `known` is what it was at the last probe, if it has been up since."""
    owners = [row.get("owned_by") for row in rows(listing.json(), "data")]
    if listing.headers.get("server") == "llama.cpp":
        return ENGINES["llamacpp"]
    for owner, name in OWNERS.items():
        if owner in owners:
            return ENGINES[name]
    if known:
        return known
    # Other servers imitate Ollama's /api routes, but not its greeting.
    return ENGINES["ollama"] if (await call("/")).body.startswith(b"Ollama is running") else GENERIC
