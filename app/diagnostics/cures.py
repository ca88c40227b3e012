"""What an operator can do about each kind of trouble. The status page and `failwise doctor` both read it."""

from collections.abc import Iterable

from app.config.errors import nearest
from app.core.context import Route, Target
from app.fleet.backend import Backend
from classifier import Cause, Fault, Reason, Verdict
from engines.inference.registry import Ability, abilities

FREE_MEMORY = "Free memory on the box, or raise its memory ceiling."
HEADROOM = 0.8  # a wall is an estimate of a size that failed, so the window must stay well under it
STEP = 1024  # tokens
SMALLEST_WINDOW = 2048  # under this, the prompt's size is not the trouble
LEAST_LIKENESS = 0.4  # of 1; a name less alike is another model, and no hint
NOT_AN_API = "check that `url` is the server's OpenAI-compatible address, with the right port and scheme"
CHECK_TEMPLATE = "check the model's chat template and tool parser on that server"
# By a verdict's rule, cause or reason, in that order.
CURES: dict[str, str] = {
    Fault.UNREACHABLE: "start the server and check `url`; on another machine it must listen on more than 127.0.0.1",
    Fault.SILENCE: "wake or restart the server, and check that no firewall drops the connection",
    Fault.GARBLED: NOT_AN_API,
    Fault.DROPPED: f"see the server's log, and {NOT_AN_API}",
    Cause.MODEL_LOADING: "wait until the model has loaded; failwise will then use it",
    Cause.MEMORY_CEILING: "free memory on that box, or raise the server's memory limit",
    Reason.OVERLOADED: "try again when the server is less busy",
    Reason.RATE_LIMIT: "wait, or lower this backend's `max_concurrency`",
    Reason.AUTH: "set this backend's `api_key` to the key that the server expects",
    Reason.BILLING: "add credit to the account that the key belongs to",
    Reason.MODEL_NOT_FOUND: "correct the model's name, or install it on that server",
    Fault.NO_OUTPUT: "see whether the server is stuck; if it is only slow, raise `timeouts.output`",
    Fault.QUEUE_FULL: "add a target or a fallback, or raise this backend's `max_concurrency` if it can take more",
    Fault.CAPPED: "wait for the next UTC day, or raise this backend's `paid.daily_tokens`",
    Fault.CAP_RESERVED: "raise this backend's `paid.daily_tokens`, or have clients ask for a lower `max_tokens`",
    Fault.NO_SOCKETS: "raise failwise's limit of open files, with `ulimit -n`",
    Cause.LOOP: "use the sampling settings that the model's makers advise, under the model's `defaults`",
    Cause.GARBAGE: "restart the server; if it comes back, try another quantisation of the model",
    Cause.EMPTY: CHECK_TEMPLATE,
    Cause.BAD_CALL: CHECK_TEMPLATE,
    Cause.BAD_JSON: "use an engine that enforces `response_format`, or a larger model",
}


def cure_for(verdict: Verdict) -> str:
    keys = (verdict.rule, verdict.cause or "", verdict.reason)
    return next((CURES[key] for key in keys if key in CURES), "see the server's log")


def name_cure(name: str, known: Iterable[str]) -> str:
    by_lower_case = {each.lower(): each for each in known}
    containing = [each for each in by_lower_case if name.lower() in each]
    closest = nearest(name, by_lower_case, LEAST_LIKENESS) or nearest(name, containing)
    hint = f" (the nearest is {by_lower_case[closest]})" if closest else ""
    return f"correct the name{hint}, or install that model"


def is_missing(backend: Backend, model: str) -> bool:
    """A backend that lists nothing may still answer to any name."""
    inventory = backend.inventory
    return bool(inventory and inventory.models and backend.engine.describe(inventory, model) is None)


def window_under(refused: int) -> int:
    return int(refused * HEADROOM) // STEP * STEP


def cures(backend: Backend, model: str, wall: int, routes: Iterable[Route]) -> list[str]:
    """`wall` is in the backend's own tokens. Only what would change something is offered."""
    found = [FREE_MEMORY]
    if could_make_room(backend, model):
        found.append(f"Set `evict_idle: true` on the backend `{backend.name}`, so that idle models make room.")
    window = window_under(wall)
    served = (route for route in routes if Target(backend.name, model) in route.targets)
    names = " or ".join(f"`{route.name}`" for route in served if (route.context_window or wall) > window)
    if names and window >= SMALLEST_WINDOW:
        found.append(f"Set `context_window: {window}` or less on the model {names}, to shorten longer chats.")
    return found


def could_make_room(backend: Backend, model: str) -> bool:
    can_unload = Ability.UNLOAD in abilities(backend.engine)
    listed = backend.inventory.models if backend.inventory else {}
    holds_others = any(info.loaded for name, info in listed.items() if name != model)
    return can_unload and holds_others and not backend.config.evict_idle
