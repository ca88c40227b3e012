"""What an operator can do about each kind of trouble."""

from collections.abc import Iterator
from dataclasses import dataclass

from app.core.records import PromptSize
from app.fleet.backend import Backend
from app.output.continuation import CANNOT_CONTINUE
from classifier import Cause, Fault, Reason, Verdict
from engines.chat.json import Json
from engines.inference.registry import Ability, abilities

HEADROOM = 0.8  # the box's limit is somewhere under the size that failed
STEP = 1024  # tokens
SMALLEST_WINDOW = 2048  # under this, the prompt's size is not the trouble
NOT_AN_API = "check that `url` is the server's OpenAI-compatible address, with the right port and scheme"
NO_CONTINUING = "update the server, or set this backend's `continues: false` and add a target that can continue"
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
RESTORE_STATE = "restore the `state`, which holds the count for its cap; the log says what is wrong with it"
FREE_MEMORY = f"{CURES[Cause.MEMORY_CEILING].capitalize()}."


@dataclass(frozen=True, slots=True)
class Setting:
    purpose: str
    values: Json  # to merge into the config
    sentence: str = ""  # both in words, if the cure bears on a prompt's size


def cure_for(verdict: Verdict) -> str:
    if verdict.fault and verdict.message.startswith(CANNOT_CONTINUE):
        return NO_CONTINUING
    keys = (verdict.rule, verdict.cause or "", verdict.reason)
    return next((CURES[key] for key in keys if key in CURES), "see the server's log")


def window_under(refused: PromptSize, served: int) -> int:
    """A window that shortens the refused prompt, and none that the box has served. It is 0 where there is none."""
    window = max(int(refused.least * HEADROOM) // STEP * STEP, served)
    return window if refused.can_be_shortened and SMALLEST_WINDOW <= window < refused.likely else 0


def memory_cures(backend: Backend, model: str, window: int, routes: list[str], had_overlap: bool) -> Iterator[Setting]:
    """Yields the settings that bear on what was seen, the lossless ones first."""
    listed = backend.inventory.models if backend.inventory else {}
    holds_others = any(info.loaded for name, info in listed.items() if name != model)
    if holds_others and Ability.UNLOAD in abilities(backend.engine) and not backend.config.evict_idle:
        yield Setting(
            "Unload idle models to make room",
            {"backends": {backend.name: {"evict_idle": True}}},
            f"Set `evict_idle: true` on the backend `{backend.name}`, so that idle models make room.",
        )
    if had_overlap and backend.config.max_concurrency != 1:
        yield Setting("Run one request at a time", {"backends": {backend.name: {"max_concurrency": 1}}})
    if window and routes:
        yield Setting(
            "Shorten long conversations sooner",
            {"models": {name: {"context_window": window} for name in routes}},
            f"Set `context_window: {window}` or less on the model `{'` or `'.join(routes)}`, to shorten longer chats.",
        )
