"""Checks of one backend: what its probe shows, what failwise can do there, and its settings. No I/O."""

import ipaddress
import platform
from collections.abc import Iterable, Iterator

import httpx

from app.commands.doctor.findings import Finding, advised, note, ok, warning
from app.commands.printing import counted, window_text
from app.config import BackendConfig
from app.core.masking import Mask
from app.diagnostics.advice import Advice
from app.diagnostics.names import is_missing
from app.fleet.backend import Backend
from app.fleet.transport import is_local
from classifier import Reason, Verdict
from engines.inference.registry import Ability, abilities

MAX_SHOWN = 20  # models
ABILITY_WORDS = {
    Ability.WINDOW: "read the window",
    Ability.OVERFLOW: "rely on it to refuse an overflow",
    Ability.LOADED: "see what is loaded",
    Ability.COUNT: "count tokens",
    Ability.CONTINUE: "continue an answer",
    Ability.THINKING_OFF: "turn thinking off",
    Ability.UNLOAD: "unload an idle model",
}
NO_ROUTE = "[Errno 65]"  # EHOSTUNREACH, as macOS numbers it
PRIVACY_CURE = (
    "in System Settings > Privacy & Security > Local Network, allow the app or the Python that runs failwise; "
    "or run it from Terminal, over SSH or as a launchd daemon, which need no permission"
)


def told(verdict: Verdict, mask: Mask) -> str:
    return f"{verdict.cause or verdict.reason}: {mask.words(verdict.message) or 'no message'}"


def check_backend(
    backend: Backend, mask: Mask, resumes: bool, named: set[str], notices: Iterable[Advice] = ()
) -> Iterator[Finding]:
    """`named` are the models that the config names on it."""
    if backend.problem:
        may_quote_the_key = backend.problem.reason is Reason.AUTH
        detail = "" if may_quote_the_key else told(backend.problem, mask)
        yield from (advised(each, detail if each.kind == "down" else "") for each in notices)
        yield from _check_privacy(backend)
        return
    yield ok(f"reachable; engine {backend.engine.name}; {'key not refused' if backend.config.api_key else 'no key'}")
    if backend.inventory and backend.inventory.wants_a_key:
        yield warning("its status wants a key, so failwise cannot see what is loaded", "set this backend's `api_key`")
    listed = list(backend.inventory.models if backend.inventory else ())
    yield from map(advised, notices)
    if listed and not backend.config.discover and not named:
        yield warning("nothing uses it", "name it in a model's `targets` or `fallbacks`, or set `discover: true`")
    models = [name for name in listed if backend.config.discover or name in named]
    yield from (ok(_model_line(backend, name)) for name in models[:MAX_SHOWN])
    if len(models) > MAX_SHOWN:
        yield ok(f"and {len(models) - MAX_SHOWN} more")
    yield from _check_windows(backend, models)
    if resumes and models:
        yield _check_continuing(backend, models)
    if in_use := [*models, *(name for name in named if not is_missing(backend, name))]:
        yield from _check_abilities(backend, in_use)
    yield from _check_privacy(backend)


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


def _check_abilities(backend: Backend, models: list[str]) -> Iterator[Finding]:
    able = abilities(backend.engine, [backend.describe(name) for name in models])
    if backend.inventory and backend.inventory.any_name:  # its one model is the one that we need
        able -= {Ability.UNLOAD}
    can = ", ".join(ABILITY_WORDS[ability] for ability in Ability if ability in able)
    yield ok(f"{backend.engine.title}: failwise can {can or 'retry and fall back'}")
    lacking = [ability for ability in Ability if ability not in able]
    if lacking:
        cannot = ", ".join(ABILITY_WORDS[ability] for ability in lacking)
        yield note(f"here it cannot {cannot}", "; ".join(_ability_cures(backend, lacking)))
    if any(map(backend.cuts_silently, models)):
        yield note("this engine cuts a long prompt in silence, so failwise keeps to the window before it sends one")


def _ability_cures(backend: Backend, lacking: list[Ability]) -> Iterator[str]:
    """Only settings that are not made yet."""
    if Ability.WINDOW in lacking and not backend.config.context_window:
        yield "set this backend's `context_window` to the tokens that it holds"
    if Ability.CONTINUE in lacking and backend.config.continues is None:
        yield "if the server does continue a last assistant message, set `continues: true` and check it with --try"


def _check_privacy(backend: Backend) -> Iterator[Finding]:
    """Explains Local Network Privacy, by which macOS 15 and later keep a program from the LAN (Apple's TN3179).

    A denied connection fails as one to a box that is switched off may. Tools run from Terminal or over SSH are exempt
    and launchd agents are not, so the doctor may reach a box that the service cannot.
    """
    if platform.system() != "Darwin" or not _is_on_lan(httpx.URL(backend.config.url).host):
        return
    if not backend.problem:
        yield note("under a launchd agent, macOS's Local Network Privacy may still deny this box, with errno 65")
    elif NO_ROUTE in backend.problem.message:
        yield note(
            "if the box is on, errno 65 is likely macOS's Local Network Privacy denying this program", PRIVACY_CURE
        )


def _is_on_lan(host: str) -> bool:
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host.rpartition(".")[2] == "localhost"
    return is_local(host) and not is_loopback


def check_sharing(backend: BackendConfig, has_state: bool) -> Iterator[Finding]:
    if backend.drain:
        yield note("it is draining, so it gets no new requests")
    if backend.paid and backend.paid.daily_tokens is not None and not has_state:
        yield warning(
            "its daily cap is kept only in memory, so a restart resets it",
            "take `state: memory` out of the config",
        )
