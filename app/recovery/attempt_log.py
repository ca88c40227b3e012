"""Keeps a request's record: each attempt, what was done about it, and what was passed over. It decides nothing."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from app.core.context import RequestContext
from app.core.records import (
    NO_SIZE,
    NO_TOKENS,
    Action,
    AttemptRecord,
    CompressionReport,
    Observer,
    PromptSize,
    RequestRecord,
)
from app.policy.state import RecoveryState
from app.policy.steps import Accept, AttemptPlan, Compress, Evict, GiveUp, Prepare, Queue, Send, Step, Wait
from app.policy.window import fits, least_tokens, seems_too_small
from app.rewrite.repairs.table import Repair
from app.scheduling.candidate import Candidate
from classifier import Verdict

DOUBT = "it says overflow, but the request seems to fit; if the window is smaller than we think, set context_window"
STEP_NAMES = {Wait: "wait", Accept: "accept", GiveUp: "give_up", Compress: Action.COMPRESS, Evict: Action.EVICT}


class AttemptLog:
    def __init__(self, observer: Observer, record: RequestRecord, clock: Callable[[], float]) -> None:
        self.record = record
        self.seconds_queued = 0.0  # since the previous attempt
        self.tokens = NO_TOKENS  # of the attempt under way
        self._observer = observer
        self._clock = clock
        self._previous: AttemptPlan | None = None
        self._began: float | None = None  # the attempt under way
        self._chosen = ""
        self._size = NO_SIZE
        self._counted: set[Repair] = set()
        self._remedied = False  # since the previous attempt
        self._unreported: AttemptRecord | None = None  # its line waits for what is done about it

    def decided(self, step: Step, state: RecoveryState, candidates: Sequence[Candidate]) -> None:
        if len(candidates) > 1 or isinstance(step, GiveUp):
            self.record.skipped |= _skipped(step, state, candidates)
        if doing := _activity(step):
            self.record.begin(*doing)
        repairs = state.latest.repairs if state.latest else ()
        if isinstance(step, Send | Prepare | Queue) and repairs:
            self._remedied = True
            self._report(repairs[0].rule.action)
        elif isinstance(step, Send | Prepare | Queue):
            self._report(self._action(step.plan, state))
        else:
            self._report(STEP_NAMES[type(step)])
        if isinstance(step, Accept):
            self._name_target(step.answered.plan, step.answered.repairs, state)

    def remedied(self, action: Action) -> None:
        """The attempt that follows is part of this action, and no retry."""
        self.record.actions.append(action)
        self._remedied = True

    def starting(
        self,
        context: RequestContext,
        plan: AttemptPlan,
        repairs: tuple[Repair, ...],
        state: RecoveryState,
        began: float,
    ) -> None:
        record = self.record
        candidate = plan.candidate
        if action := self._action(plan, state):
            record.actions.append(action)
        record.actions += [repair.rule.action for repair in repairs if repair not in self._counted]
        record.count_attempt()
        record.skipped.pop(str(candidate.target), None)
        if plan.compressed:
            record.shortening = _compression_report(context, state, reused=Action.COMPRESS not in record.actions)
        self._name_target(plan, repairs, state)
        self._counted.update(repairs)
        self._chosen = "a fallback" if candidate.fallback else candidate.why
        self._size = PromptSize(
            estimated=state.estimate_as_asked(candidate, plan.compressed),
            least=least_tokens(state, plan),
            can_be_shortened=state.may_compress,
        )
        self._previous = plan
        self._remedied = False
        self._began = began

    def answered(self) -> None:
        self._observer.attempt_ended(self.record, self._ended("ok"))

    def failed(self, status: int | None, masked: Verdict, prompt: int) -> None:
        note = DOUBT if masked.is_doubted else ""
        self._size = self._size._replace(likely=prompt)
        self._unreported = replace(self._ended("failed"), status=status, verdict=masked, note=note)

    def close(self) -> None:
        """No attempt goes without its record, however the request ends."""
        self._report(None)
        if self._began is not None:
            self._observer.attempt_ended(self.record, self._ended("cancelled"))

    def _name_target(self, plan: AttemptPlan, repairs: tuple[Repair, ...], state: RecoveryState) -> None:
        history = state.compressed_history if plan.compressed else None
        self.record.backend, self.record.model = plan.candidate.target
        self.record.repaired = tuple(dict.fromkeys(repair.name for repair in repairs))
        self.record.compressed = history.compaction.made.engine if history else ""

    def _report(self, then: str | None) -> None:
        if attempt := self._unreported:
            self._unreported = None
            self._observer.attempt_ended(self.record, replace(attempt, then=then or ""))

    def _ended(self, result: str) -> AttemptRecord:
        assert self._began is not None
        attempt = AttemptRecord(
            number=self.record.attempt_count,
            backend=self.record.backend,
            model=self.record.model,
            seconds=self._clock() - self._began,
            result=result,
            chosen=self._chosen,
            queued=self.seconds_queued,
            tokens=self.tokens,
            size=self._size,
        )
        self._began = None
        self.seconds_queued = 0
        self.tokens = NO_TOKENS
        return attempt

    def _action(self, plan: AttemptPlan, state: RecoveryState) -> Action | None:
        previous = self._previous
        candidate = plan.candidate
        if state.delivered.started:
            return Action.RESUME
        if candidate.fallback and (previous is None or previous.candidate.route != candidate.route):
            return Action.FALLBACK
        if previous is None or self._remedied:
            return None
        if previous.candidate.target != candidate.target:
            return Action.NEXT_TARGET
        return Action.LOWER_MAX_TOKENS if plan.max_tokens != previous.max_tokens else Action.RETRY


def _activity(step: Step) -> tuple[str, str] | None:
    """What is done and where, for a step that takes time."""
    match step:
        case Send(plan):
            return "attempt", str(plan.candidate.target)
        case Queue(plan):
            return "queue", str(plan.candidate.target)
        case Prepare(plan, _, what):
            return what.name.lower(), str(plan.candidate.target)
        case Evict(candidate):
            return "evict", str(candidate.target)
        case Wait() | Compress():
            return STEP_NAMES[type(step)], ""
    return None


def _skipped(step: Step, state: RecoveryState, candidates: Sequence[Candidate]) -> dict[str, str]:
    """Targets that have not been asked, and could not have been. Fallbacks count only once it has come to them."""
    if not isinstance(step, Send | GiveUp):
        return {}
    chosen = step.plan.candidate if isinstance(step, Send) else None
    return {
        str(each.target): why
        for each in candidates
        if not chosen or (each.target != chosen.target and (chosen.fallback or not each.fallback))
        if not (state.of(each).verdict or state.of(each).repairs)
        if (why := _hindrance(state, each))
    }


def _hindrance(state: RecoveryState, candidate: Candidate) -> str:
    hindrances = {
        "draining": candidate.is_draining,
        "down": not candidate.up,
        "set_aside": candidate.is_ejected,
        "unable": candidate.lacks,
        "too_small": seems_too_small(state, candidate) or not fits(state, candidate, compressed=False),
        "memory": candidate.memory_limit and state.estimated_tokens >= candidate.memory_limit,
        "full": candidate.full,
    }
    return next((name for name, holds in hindrances.items() if holds), "")


def _compression_report(context: RequestContext, state: RecoveryState, *, reused: bool) -> CompressionReport:
    history = state.compressed_history
    assert history
    origin = history.compaction.made
    is_set = any(
        (each.name, each.context_window) == (origin.route, origin.window) for each in context.route.with_fallbacks
    )
    return CompressionReport(
        model=origin.route,
        window=origin.window,
        window_from="guess" if origin.window_is_guessed else "config" if is_set else "backend",
        tokens_before=round(state.estimated_tokens * origin.token_ratio),
        tokens_after=round(history.estimated_tokens * origin.token_ratio),
        messages=len(context.request.messages),
        lost=dict(Counter(history.lost.values())),
        lost_between=(min(history.lost) + 1, max(history.lost) + 1) if history.lost else None,
        digest=origin.digest or None,
        recalled=[place + 1 for place in history.recalled],
        reused=reused,
    )
