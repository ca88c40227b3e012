"""The known engines: which one a server is, where each usually listens, and what failwise can do on it."""

from collections.abc import Collection
from enum import StrEnum

from engines.inference.adapters.llamacpp import LlamaCpp
from engines.inference.adapters.llamaswap import LlamaSwap
from engines.inference.adapters.lmstudio import LmStudio
from engines.inference.adapters.localai import LocalAI
from engines.inference.adapters.mlxlm import MlxLm
from engines.inference.adapters.ollama import Ollama
from engines.inference.adapters.omlx import Omlx
from engines.inference.adapters.sglang import Sglang
from engines.inference.adapters.vllm import Vllm
from engines.inference.contract import Engine, Fetch, ModelInfo, ProbeResponse
from engines.inference.wire.openai import OpenAIWire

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
USUAL_PORTS = {engine.title: engine.usual_ports for engine in KNOWN}


async def recognise(call: Fetch, listing: ProbeResponse, known: Engine | None) -> Engine:
    """Which engine gave this /v1/models. `known` is what it was at the last probe, if it has been up since."""
    if found := next((engine for engine in KNOWN if engine.is_named_in(listing)), known):
        return found
    for engine in KNOWN:
        if await engine.answers_as_itself(call):
            return engine
    return GENERIC


class Ability(StrEnum):
    WINDOW = "window"  # the server tells it
    OVERFLOW = "overflow"  # the server is known to refuse one
    LOADED = "loaded"  # the server tells which models are
    COUNT = "count"
    CONTINUE = "continue"
    THINKING_OFF = "thinking off"
    UNLOAD = "unload"


def abilities(engine: Engine, models: Collection[ModelInfo] = ()) -> frozenset[Ability]:
    """`models` come from a survey. Only they show WINDOW, LOADED and CONTINUE, and each must hold for all of them."""
    has = {
        Ability.WINDOW: bool(models) and all(_tells_window(engine, info) for info in models),
        Ability.OVERFLOW: engine.refuses_overflow or (bool(models) and all(info.judges_fit for info in models)),
        Ability.LOADED: bool(models) and all(info.loaded is not None for info in models),
        Ability.COUNT: _overrides(engine, "count_prompt") or _overrides(engine, "count_tokens"),
        Ability.CONTINUE: bool(models) and all(info.continues for info in models),
        Ability.THINKING_OFF: isinstance(engine.wire, OpenAIWire) and bool(engine.wire.no_thinking),
        Ability.UNLOAD: _overrides(engine, "find_idle"),
    }
    return frozenset(ability for ability, holds in has.items() if holds)


def _overrides(engine: Engine, method: str) -> bool:
    return getattr(type(engine), method) is not getattr(Engine, method)


def _tells_window(engine: Engine, info: ModelInfo) -> bool:
    """Some tell it only once the model is loaded."""
    return bool(info.window) or (info.loaded is False and (engine.refuses_overflow or _overrides(engine, "load")))
