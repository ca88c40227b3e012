"""What failwise can and cannot do on a backend, in words. No I/O."""

from collections.abc import Iterator

from app.commands.doctor.findings import Finding, note, ok
from app.fleet.backend import Backend
from engines.inference.registry import Ability, abilities

WORDS = {
    Ability.WINDOW: "read the window",
    Ability.OVERFLOW: "rely on it to refuse an overflow",
    Ability.LOADED: "see what is loaded",
    Ability.COUNT: "count tokens",
    Ability.CONTINUE: "continue an answer",
    Ability.THINKING_OFF: "turn thinking off",
    Ability.UNLOAD: "unload an idle model",
}


def check_abilities(backend: Backend, models: list[str]) -> Iterator[Finding]:
    able = abilities(backend.engine, [backend.describe(name) for name in models])
    if backend.inventory and backend.inventory.any_name:  # its one model is the one that we need
        able -= {Ability.UNLOAD}
    can = ", ".join(WORDS[ability] for ability in Ability if ability in able)
    yield ok(f"{backend.engine.title}: failwise can {can or 'retry and fall back'}")
    lacking = [ability for ability in Ability if ability not in able]
    if lacking:
        cannot = ", ".join(WORDS[ability] for ability in lacking)
        yield note(f"here it cannot {cannot}", "; ".join(_cures(backend, lacking)))
    if any(map(backend.cuts_silently, models)):
        yield note("this engine cuts a long prompt in silence, so failwise keeps to the window before it sends one")


def _cures(backend: Backend, lacking: list[Ability]) -> Iterator[str]:
    """Only settings that are not made yet."""
    if Ability.WINDOW in lacking and not backend.config.context_window:
        yield "set this backend's `context_window` to the tokens that it holds"
    if Ability.CONTINUE in lacking and backend.config.continues is None:
        yield "if the server does continue a last assistant message, set `continues: true` and check it with --try"
