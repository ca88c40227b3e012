"""What differs between inference servers. Their names appear here and nowhere else in the logic."""

from engines.inference.base import Broken, Call, Engine, Json, ModelInfo, Page, Survey
from engines.inference.llamacpp import LlamaCpp
from engines.inference.llamaswap import LlamaSwap
from engines.inference.lmstudio import LmStudio
from engines.inference.localai import LocalAI
from engines.inference.mlxlm import MlxLm
from engines.inference.ollama import Ollama
from engines.inference.omlx import Omlx
from engines.inference.sglang import Sglang
from engines.inference.vllm import Vllm

__all__ = ["ENGINES", "GENERIC", "Broken", "Call", "Engine", "Json", "ModelInfo", "Page", "Survey", "recognise"]

GENERIC = Engine()
# In the order in which they are recognised. A server that imitates another, or stands in front of it, comes before it.
KNOWN: tuple[Engine, ...] = (
    LlamaSwap(),
    LlamaCpp(),
    Vllm(),
    Sglang(),
    Omlx(),
    LocalAI(),
    MlxLm(),
    Ollama(),
    LmStudio(),
)
ENGINES = {engine.name: engine for engine in (*KNOWN, GENERIC)}


async def recognise(call: Call, listing: Page, known: Engine | None) -> Engine:
    """Which engine gave this /v1/models. `known` is what it was at the last probe, if it has been up since."""
    if found := next((engine for engine in KNOWN if engine.is_named_in(listing)), known):
        return found
    for engine in KNOWN:
        if await engine.answers_as_itself(call):
            return engine
    return GENERIC
