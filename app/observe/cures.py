"""What an operator can do about a memory ceiling that does not pass."""

from collections.abc import Iterable

from app.core.route import Route, Target
from app.fleet.backend import Backend
from engines.inference.abilities import Ability, abilities

FREE_MEMORY = "Free memory on the box, or raise its memory ceiling."
HEADROOM = 0.8  # a wall is an estimate of a size that failed, so the window must stay well under it
STEP = 1024  # tokens
SMALLEST_WINDOW = 2048  # under this, the prompt's size is not the trouble


def cures(backend: Backend, model: str, wall: int, routes: Iterable[Route]) -> list[str]:
    """`wall` is in the backend's own tokens. Only what would change something is offered."""
    found = [FREE_MEMORY]
    if _could_make_room(backend, model):
        found.append(f"Set `evict_idle: true` on the backend `{backend.name}`, so that idle models make room.")
    window = int(wall * HEADROOM) // STEP * STEP
    served = (route for route in routes if Target(backend.name, model) in route.targets)
    names = " or ".join(f"`{route.name}`" for route in served if (route.context_window or wall) > window)
    if names and window >= SMALLEST_WINDOW:
        found.append(f"Set `context_window: {window}` or less on the model {names}, to shorten longer chats.")
    return found


def _could_make_room(backend: Backend, model: str) -> bool:
    can_unload = Ability.UNLOAD in abilities(backend.engine)
    listed = backend.survey.models if backend.survey else {}
    holds_others = any(info.loaded for name, info in listed.items() if name != model)
    return can_unload and holds_others and not backend.config.evict_idle
