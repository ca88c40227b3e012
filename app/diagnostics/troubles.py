"""The failures that each target has had lately, whether or not their requests recovered."""

from dataclasses import dataclass, field

from cachetools import FIFOCache

from app.core.context import Target
from app.core.records import AttemptRecord, RequestRecord
from app.diagnostics.cures import window_under
from classifier import Reason, Verdict

LASTS = 15 * 60  # seconds after the latest failure
KEPT = 200
OF_THE_REQUEST = (
    Reason.CONTEXT_OVERFLOW,
    Reason.PAYLOAD_TOO_LARGE,
    Reason.FORMAT_ERROR,
    Reason.UNSUPPORTED,
    Reason.CONTENT_POLICY,
)


@dataclass(slots=True, kw_only=True)
class Trouble:
    target: Target
    verdict: Verdict  # the latest
    refused_tokens: int  # it moves only when the window advised for it fails too, so that advice stands still
    latest: float = 0
    times: int = 0
    routes: set[str] = field(default_factory=set)


class Troubles:
    def __init__(self) -> None:
        self._found: FIFOCache[tuple[Target, str], Trouble] = FIFOCache(KEPT)

    def note(self, record: RequestRecord, attempt: AttemptRecord, now: float) -> None:
        verdict = attempt.verdict
        if not verdict or verdict.reason in OF_THE_REQUEST:
            return
        target = Target(attempt.backend, attempt.model)
        key = target, verdict.cause or verdict.reason
        trouble = self._found.pop(key, None)
        if not trouble or now - trouble.latest > LASTS:
            trouble = Trouble(target=target, verdict=verdict, refused_tokens=attempt.refused_tokens)
        if attempt.refused_tokens <= window_under(trouble.refused_tokens):
            trouble.refused_tokens = attempt.refused_tokens
        trouble.verdict = verdict
        trouble.latest = now
        trouble.times += 1
        trouble.routes.add(record.route)
        self._found[key] = trouble

    def lasting(self, now: float) -> list[Trouble]:
        """In an order that another failure does not change."""
        return [trouble for _, trouble in sorted(self._found.items()) if now - trouble.latest <= LASTS]
