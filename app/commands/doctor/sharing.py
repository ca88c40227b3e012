"""Checks of what a shared lab sets on a backend: its cap, and draining."""

from collections.abc import Iterator

from app.commands.doctor.findings import Finding, note, warning
from app.config import BackendConfig


def check_sharing(backend: BackendConfig, has_state: bool) -> Iterator[Finding]:
    if backend.drain:
        yield note("it is draining, so it gets no new requests", "remove `drain` to put it back in use")
    if backend.paid and backend.paid.daily_tokens is not None and not has_state:
        yield warning(
            "its daily cap is kept only in memory, so a restart resets it",
            "add this line to failwise.yaml:\nstate: state.db",
        )
