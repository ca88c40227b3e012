"""What failwise can do on an engine, read from its adapter. No I/O."""

from collections.abc import Collection
from enum import StrEnum

from engines.inference.base import Engine, Json, ModelInfo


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
        Ability.THINKING_OFF: _turns_thinking_off(engine),
        Ability.UNLOAD: _overrides(engine, "find_idle"),
    }
    return frozenset(ability for ability, holds in has.items() if holds)


def _overrides(engine: Engine, method: str) -> bool:
    return getattr(type(engine), method) is not getattr(Engine, method)


def _tells_window(engine: Engine, info: ModelInfo) -> bool:
    """Some tell it only once the model is loaded."""
    return bool(info.window) or (info.loaded is False and (engine.refuses_overflow or _overrides(engine, "load")))


def _turns_thinking_off(engine: Engine) -> bool:
    body: Json = {"messages": []}
    engine.ask_not_to_think(body)
    return body != {"messages": []}
