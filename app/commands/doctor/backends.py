"""What a backend's probe shows. No I/O."""

from collections.abc import Iterator

from app.commands.banner import window_text
from app.commands.doctor.abilities import check_abilities
from app.commands.doctor.findings import Finding, counted, ok, problem, warning
from app.commands.doctor.privacy import check_privacy
from app.core.masking import Mask
from app.fleet.backend import Backend
from classifier import Cause, Fault, Reason, Verdict

MAX_SHOWN = 20  # models
NOT_AN_API = "check that `url` is the server's OpenAI-compatible address, with the right port and scheme"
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
}


def cure_for(verdict: Verdict) -> str:
    keys = (verdict.rule, verdict.cause or "", verdict.reason)
    return next((CURES[key] for key in keys if key in CURES), "see the server's log")


def told(verdict: Verdict, mask: Mask) -> str:
    return f"{verdict.cause or verdict.reason}: {mask.words(verdict.message) or 'no message'}"


def check_backend(backend: Backend, mask: Mask, resumes: bool, named: set[str]) -> Iterator[Finding]:
    """`named` are the models that the config names on it."""
    if backend.problem:
        yield _why_down(backend, backend.problem, mask)
        yield from check_privacy(backend)
        return
    yield ok(f"reachable; engine {backend.engine.name}; {'key not refused' if backend.config.api_key else 'no key'}")
    listed = list(backend.survey.models if backend.survey else ())
    if not listed and not named:
        yield warning("it lists no models", f"install one there, or {NOT_AN_API}")
    elif not backend.config.discover and not named:
        yield warning("nothing uses it", "name it in a model's `targets` or `fallbacks`, or set `discover: true`")
    models = [name for name in listed if backend.config.discover or name in named]
    yield from (ok(_model_line(backend, name)) for name in models[:MAX_SHOWN])
    if len(models) > MAX_SHOWN:
        yield ok(f"and {len(models) - MAX_SHOWN} more")
    yield from _check_windows(backend, models)
    if resumes and models:
        yield _check_continuing(backend, models)
    if in_use := [*models, *(name for name in named if _may_answer_to(backend, name))]:
        yield from check_abilities(backend, in_use)
    yield from check_privacy(backend)


def _may_answer_to(backend: Backend, name: str) -> bool:
    """A mistyped name says nothing about the engine."""
    survey = backend.survey
    return not (survey and survey.models) or backend.engine.describe(survey, name) is not None


def _why_down(backend: Backend, verdict: Verdict, mask: Mask) -> Finding:
    if verdict.reason is Reason.AUTH:  # its words may quote part of the key
        return problem("it refuses the key" if backend.config.api_key else "it wants a key", cure_for(verdict))
    passing = verdict.cause in (Cause.MODEL_LOADING, Cause.BUSY)
    return (warning if passing else problem)(f"not up ({told(verdict, mask)})", cure_for(verdict))


def _model_line(backend: Backend, name: str) -> str:
    loaded = {True: ", loaded", False: ", not loaded", None: ""}[backend.describe(name).loaded]
    return f"{name}: {window_text(backend.window(name))}{loaded}"


def _check_windows(backend: Backend, models: list[str]) -> Iterator[Finding]:
    """A model that is not loaded may tell its window once it is."""
    if unknown := [name for name in models if not backend.window(name) and backend.describe(name).loaded is not False]:
        text = f"no window is known for {counted(len(unknown), 'model')}, so an overflow is found only by trying"
        yield warning(text, "set this backend's `context_window`")
    if override := backend.config.context_window:
        smallest = min(filter(None, (backend.describe(name).window for name in models)), default=override)
        if smallest < override:
            text = f"`context_window` is {override:,}, but the server reports {smallest:,}"
            yield warning(text, "remove the setting, or start the server with the larger window")


def _check_continuing(backend: Backend, models: list[str]) -> Finding:
    if unable := [name for name in models if not backend.describe(name).continues]:
        which = "" if unable == models else f" of {', '.join(unable[:MAX_SHOWN])}"
        cure = "add a target for the same model on an engine that can; otherwise the client gets an error event"
        return warning(f"it cannot continue a broken stream{which}", cure)
    return ok("its engine can continue a broken stream")
