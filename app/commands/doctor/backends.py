"""What a backend's probe shows. No I/O."""

from collections.abc import Iterator

from app.commands.banner import window_text
from app.commands.doctor.abilities import check_abilities
from app.commands.doctor.findings import Finding, counted, ok, problem, warning
from app.commands.doctor.privacy import check_privacy
from app.core.masking import Mask
from app.diagnostics.cures import NOT_AN_API, cure_for
from app.fleet.backend import Backend
from classifier import Cause, Reason, Verdict

MAX_SHOWN = 20  # models


def told(verdict: Verdict, mask: Mask) -> str:
    return f"{verdict.cause or verdict.reason}: {mask.words(verdict.message) or 'no message'}"


def check_backend(backend: Backend, mask: Mask, resumes: bool, named: set[str]) -> Iterator[Finding]:
    """`named` are the models that the config names on it."""
    if backend.problem:
        yield _why_down(backend, backend.problem, mask)
        yield from check_privacy(backend)
        return
    yield ok(f"reachable; engine {backend.engine.name}; {'key not refused' if backend.config.api_key else 'no key'}")
    listed = list(backend.inventory.models if backend.inventory else ())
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
    inventory = backend.inventory
    return not (inventory and inventory.models) or backend.engine.describe(inventory, name) is not None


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
