"""What one request's attempts teach the fleet.

What is learned is evidence, not fact. One request changes what another gets only where it says something about the box:
a prompt with media says nothing of text, a tiny prompt sets no memory limit, and our own shortages blame nobody.
"""

from collections.abc import Collection

from app.core.context import RequestContext, Target
from app.core.logs import log
from app.fleet.admission import Slot
from app.fleet.backend import Backend
from app.fleet.observations import Observations
from app.fleet.target_stats import TargetStats
from app.policy.retries import THE_MODELS_OWN
from app.policy.state import RecoveryState
from app.policy.steps import AttemptPlan, Failed
from app.policy.verdicts import count_stopped
from app.rewrite.repairs.table import Repair
from app.scheduling.candidate import Candidate
from app.scheduling.ranking import meets_memory_limit
from app.scheduling.speeds import Timing
from classifier import Cause, Fault, Reason
from engines.chat.answer import Answer, Relayed
from engines.chat.json import section
from engines.chat.request import Request
from engines.chat.size import text_tokens
from engines.inference.contract import as_window

OPENING_UP, OPENING_A_POOL = 1.25, 1.05  # for each success; a pool's size is known, so there is little to find
FEWEST_TOKENS = 1024  # at once, where there is no pool
TINY_PROMPT = 1024  # estimated tokens. When one this small is refused, its size was not the cause
SUSPECT_COUNT = 0.5  # of the estimate
BROKEN_AFTER = 3  # requests in a row
THE_BOXS_FAULT = frozenset(
    {
        Reason.SERVER_ERROR,
        Reason.UNKNOWN,
        Reason.TIMEOUT,
        Reason.CONNECTION,
        Reason.AUTH,
        Reason.BILLING,
        Reason.MODEL_NOT_FOUND,
    }
)


def is_crowded(backend: Backend, slot: Slot) -> bool:
    """Other requests shared its cache, which by itself explains a lack of memory."""
    return slot.peak_tokens > slot.claim.tokens and backend.shared_pool(slot.claim.model) is not None


class Learner:
    def __init__(self, request: Request, observations: Observations) -> None:
        self._request = request
        self._observations = observations
        self._blamed: set[Target] = set()

    def starting(self, target: Target, queued: float) -> None:
        stats = self._stats(target)
        stats.note_queued(queued)
        # If this target's ejection has expired, this request is its trial. Eject it again now, so that only one tests
        # it.
        if stats.failing >= BROKEN_AFTER and target not in self._observations.ejected:
            self._observations.eject(target)

    def answered(
        self, plan: AttemptPlan, state: RecoveryState, answer: Answer | Relayed, repairs: Collection[Repair]
    ) -> None:
        target = plan.candidate.target
        observations = self._observations
        backend = self._backend(target)
        stats = self._stats(target)
        estimate = state.estimate_as_asked(plan.candidate, plan.compressed)
        counted = answer.tokens("prompt_tokens") if isinstance(answer, Answer) and self._is_one_text() else None
        if state.correction:
            counted = None  # it holds more than was estimated
        if backend.cuts_silently(target.model) and (counted or 0) < SUSPECT_COUNT * state.tokens(
            plan.candidate, plan.compressed
        ):
            counted = None  # it may be the count of what was left, and would teach us that the whole fits
        backend.queue.raise_token_limit(OPENING_A_POOL if backend.shared_pool(target.model) else OPENING_UP)
        observations.note_turn(target, estimate, counted)
        stats.learn_ratio(estimate, counted or 0)
        if meets_memory_limit(observations.memory_limits.get(target), estimate):
            observations.lift_memory_limit(target)
            log("memory wall fell", backend=target.backend, model=target.model)
        if target in observations.ejected:
            observations.readmit(target)
            if stats.failing:
                log("target taken back", backend=target.backend, model=target.model)
        stats.failing = 0
        backend.answers_unlisted = not (backend.inventory and backend.inventory.models)
        backend.down_since = None  # some servers refuse the probe and still answer
        # Only a repair that led to an answer is remembered, and then for each target that called for it.
        for each, its in state.targets.items():
            if each.backend in observations.backends:
                observations.note_repairs(each, (r for r in its.repairs if r in repairs and r.rule.is_remembered))

    def timed(
        self, candidate: Candidate, slot: Slot, answer: Answer, times: tuple[float, float | None], opening: int
    ) -> None:
        """`times` are the seconds to the end of the answer, and to its first output."""
        backend = self._backend(candidate.target)
        model = candidate.target.model
        prompt = answer.tokens("prompt_tokens")
        choice = answer.choices[0]
        uncached = prompt - answer.cached_tokens if prompt and _tells_cache(answer) else candidate.estimate.uncached
        timing = Timing(
            uncached=0
            if self._request.has_media
            else round(uncached),  # an image costs time that its tokens do not show
            output=answer.output_tokens or round(text_tokens(choice.reasoning + choice.text)),
            seconds=times[0],
            first_output=times[1],
            was_loaded=not slot.needs_load,
            beside=slot.beside,
            told_prefill=answer.seconds("prompt_ms"),
            told_decode=answer.seconds("predicted_ms"),
        )
        backend.stats[model].note_timing(candidate.estimate.speeds, timing, opening)

    def cached(self, target: Target, answer: Answer, context: RequestContext, sent: Request) -> None:
        if (prompt := answer.tokens("prompt_tokens")) and _tells_cache(answer):
            self._stats(target).note_cache(prompt, answer.cached_tokens)
            self._backend(target).misses.note(target.model, context, sent, prompt, answer.cached_tokens)

    def failed(self, failed: Failed, state: RecoveryState, slot: Slot | None) -> None:
        target = failed.plan.candidate.target
        verdict = failed.verdict
        estimate = state.estimate(failed.plan.candidate, failed.plan.compressed)
        if slot and verdict.cause is Cause.MEMORY_CEILING:
            self._ran_out_of_memory(target, estimate, slot, refused=not failed.had_output)
        elif failed.impossible:  # no answer has borne this out, so it only orders targets, and changes nobody's request
            self._observations.note_refusal(target, failed.impossible)
        elif failed.repairs or verdict.cause in THE_MODELS_OWN or verdict.fault in (Fault.WINDOW_FULL, Fault.CAPPED):
            return
        elif verdict.fault is Fault.UNREACHABLE:
            self._backend(target).mark_down(verdict)
        elif verdict.reason in THE_BOXS_FAULT:
            self._blame(target)
        elif verdict.fault is Fault.PROMPT_CUT:  # a client that was told of it asks again, and must then be shortened
            self._observations.note_turn(target, estimate, failed.plan.candidate.window)
        elif verdict.reason is Reason.CONTEXT_OVERFLOW and self._request.generates:
            if verdict.output_limit and not verdict.window:  # so it does not depend on the prompt
                self._stats(target).most_output = verdict.output_limit
            window = None if failed.plan.candidate.is_resizable else as_window(verdict.window)
            if verdict.should_compress and window:
                self._stats(target).learn_window(window, self._backend(target).describe(target.model).window)
            if self._is_one_text() and not count_stopped(verdict, verdict.window):
                self._stats(target).learn_ratio(estimate, verdict.prompt_tokens or 0)

    def _ran_out_of_memory(self, target: Target, estimate: float, slot: Slot, refused: bool) -> None:
        """An abort in mid-answer says nothing of the prompt's size."""
        backend = self._backend(target)
        _adjust_turns(backend, slot)
        if refused and estimate >= TINY_PROMPT and not is_crowded(backend, slot) and not self._request.has_media:
            if not meets_memory_limit(self._observations.memory_limits.get(target), estimate):
                log("memory wall learned", backend=target.backend, model=target.model, estimated_tokens=int(estimate))
            self._observations.limit_memory(target, estimate)

    def _blame(self, target: Target) -> None:
        """Once for each request, so that one poisonous request cannot get a box ejected."""
        if target in self._blamed:
            return
        self._blamed.add(target)
        stats = self._stats(target)
        stats.failing += 1
        if stats.failing >= BROKEN_AFTER:
            self._observations.eject(target)
        if stats.failing == BROKEN_AFTER:
            self._backend(target).queue.changed.notify()
            log("target set aside", backend=target.backend, model=target.model)

    def _backend(self, target: Target) -> Backend:
        return self._observations.backends[target.backend]

    def _stats(self, target: Target) -> TargetStats:
        return self._backend(target).stats[target.model]

    def _is_one_text(self) -> bool:
        return self._request.generates and not self._request.has_media


def _tells_cache(answer: Answer) -> bool:
    return section(answer.usage or {}, "prompt_tokens_details").get("cached_tokens") is not None


def _adjust_turns(backend: Backend, slot: Slot) -> None:
    queue = backend.queue
    pool = backend.shared_pool(slot.claim.model)
    others = slot.peak_tokens - slot.claim.tokens
    if others > (0 if pool else slot.claim.tokens / 2):
        before = queue.budget
        queue.limit_tokens(min(pool, slot.peak_tokens / 2) if pool else max(FEWEST_TOKENS, slot.peak_tokens / 2))
        if queue.budget != before:
            log("taking turns", backend=backend.name, tokens_at_once=queue.budget)
    elif not pool and not others:
        queue.lift_token_limit()  # it fails alone too, so a crowd was not the cause
