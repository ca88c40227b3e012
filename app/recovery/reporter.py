"""Keeps a request's trace: each attempt, and what was done about it."""

from dataclasses import replace

from app.core.records import Action, AttemptRecord, Observer, Trace
from app.recovery.policy import Compress, Evict, GiveUp, Reorder, Step, Wait
from app.recovery.state import DOUBTED, Attempt
from classifier import Verdict

DOUBT = "it says overflow, but the request seems to fit; if the window is smaller than we think, set context_window"
STEP_NAMES: dict[type, str] = {
    Wait: "wait",
    Compress: Action.COMPRESS,
    Evict: Action.EVICT,
    Reorder: Action.REORDER,
    GiveUp: "give_up",
}


class Reporter:
    def __init__(self, observer: Observer, trace: Trace) -> None:
        self._observer, self.trace = observer, trace
        self._previous: Attempt | None = None
        self._repaired = False  # since the previous attempt
        self._unreported: AttemptRecord | None = None  # its line waits for what is done about it

    def decided(self, step: Step, resumes: bool) -> None:
        if self._unreported:
            then = self._action(step, resumes) if isinstance(step, Attempt) else STEP_NAMES[type(step)]
            self._observer.attempt_ended(self.trace, replace(self._unreported, then=then or ""))
            self._unreported = None

    def repaired(self, action: Action) -> None:
        """The attempt that follows is part of this action, not a retry."""
        self.trace.actions.append(action)
        self._repaired = True

    def starting(self, attempt: Attempt, resumes: bool, compressed_by: str) -> None:
        trace = self.trace
        if action := self._action(attempt, resumes):
            trace.actions.append(action)
        trace.backend, trace.model = attempt.candidate.target
        trace.attempt_count += 1
        trace.compressed = compressed_by
        self._previous, self._repaired = attempt, False

    def ended(self, seconds: float, result: str) -> None:
        self._observer.attempt_ended(self.trace, self._record(seconds, result))

    def failed(self, seconds: float, status: int | None, verdict: Verdict) -> None:
        note = DOUBT if verdict.rule == DOUBTED else ""
        self._unreported = replace(self._record(seconds, "failed"), status=status, verdict=verdict, note=note)

    def _record(self, seconds: float, result: str) -> AttemptRecord:
        return AttemptRecord(self.trace.attempt_count, self.trace.backend, self.trace.model, seconds, result)

    def _action(self, attempt: Attempt, resumes: bool) -> Action | None:
        previous, candidate = self._previous, attempt.candidate
        if resumes:
            return Action.RESUME
        if candidate.fallback and (previous is None or previous.candidate.route != candidate.route):
            return Action.FALLBACK
        if previous is None or self._repaired:
            return None
        if previous.candidate.target != candidate.target:
            return Action.NEXT_TARGET
        return Action.LOWER_MAX_TOKENS if attempt.max_tokens != previous.max_tokens else Action.RETRY
