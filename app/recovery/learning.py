"""What one request's attempts teach the fleet.

What is learned is evidence, not fact. One request changes what another gets only where it says something about the box:
a prompt with media says nothing of text, a tiny prompt sets no memory limit, and our own shortages blame nobody.
"""

from collections.abc import Callable, Collection, Iterable, Mapping

from app.core.context import RequestContext, Target
from app.core.logs import log
from app.fleet.admission import Slot
from app.fleet.backend import Backend
from app.fleet.observations import Observations
from app.policy.flaws import THE_MODELS_OWN
from app.policy.overflow import count_stopped
from app.rewrite.repairs.table import BY_NAME, Repair
from app.scheduling.candidate import Candidate
from app.scheduling.ranking import meets_memory_limit
from app.scheduling.speeds import Timing
from classifier import Fault, Reason, Verdict
from engines.chat.answer import Answer
from engines.chat.json import section
from engines.chat.request import Request
from engines.chat.size import text_tokens
from engines.inference.contract import as_window

OPENING_UP, OPENING_A_POOL = 1.25, 1.05  # for each success; a pool's size is known, so there is little to find
FEWEST_TOKENS = 1024  # at once, where there is no pool
TINY_PROMPT = 1024  # estimated tokens. When one this small is refused, its size was not the cause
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
    def __init__(self, request: Request, seen: Observations) -> None:
        self._request, self._seen = request, seen
        self._blamed: set[Target] = set()

    def starting(self, target: Target, queued: float) -> None:
        """A trial is one request, so the others keep away until it has ended."""
        self._backend(target).performance.note_queued(target.model, queued)
        if self._backend(target).failing(target.model) >= BROKEN_AFTER and target not in self._seen.ejected:
            self._seen.eject(target)

    def answered(self, target: Target, size: float, counted: int | None) -> None:
        seen, backend = self._seen, self._backend(target)
        counted = counted if self._is_one_text() else None
        backend.queue.raise_token_limit(OPENING_A_POOL if backend.shared_pool(target.model) else OPENING_UP)
        seen.note_turn(target, size, counted)
        if counted:
            backend.sizes.learn_ratio(target.model, size, counted)
        if meets_memory_limit(seen.memory_limits.get(target), size):
            seen.lift_memory_limit(target)
            log("memory wall fell", backend=target.backend, model=target.model)
        if target in seen.ejected:
            seen.readmit(target)
            if backend.failing(target.model):
                log("target taken back", backend=target.backend, model=target.model)
        backend.note_success(target.model)

    def failed(self, target: Target, size: float, verdict: Verdict) -> None:
        backend = self._backend(target)
        if verdict.cause in THE_MODELS_OWN or verdict.rule in (Fault.WINDOW_FULL, Fault.CAPPED, Fault.CAP_RESERVED):
            return
        if verdict.rule == Fault.UNREACHABLE:
            backend.mark_down(verdict)
        elif verdict.reason in THE_BOXS_FAULT:
            self._blame(backend, target)
        elif verdict.reason is Reason.CONTEXT_OVERFLOW and self._request.generates:
            if verdict.should_compress and (window := as_window(verdict.window)):
                backend.sizes.learn_window(target.model, window, backend.describe(target.model).window)
            if self._is_one_text() and not count_stopped(verdict, verdict.window):
                backend.sizes.learn_ratio(target.model, size, verdict.prompt_tokens or 0)

    def timed(
        self, candidate: Candidate, slot: Slot, answer: Answer, seconds: float, first: float | None, opening: int
    ) -> None:
        """`first` is the time to its first output."""
        backend, model, usage = self._backend(candidate.target), candidate.target.model, answer.usage or {}
        prompt, choice = answer.tokens("prompt_tokens"), answer.choices[0]
        uncached = (
            prompt - answer.cached_tokens if prompt and _tells_cache(answer) else round(candidate.estimate.uncached)
        )
        output = answer.output_tokens or round(text_tokens(choice.reasoning + choice.text))
        # An image costs time that its tokens do not show, and says nothing of text.
        uncached = 0 if self._request.has_media else uncached
        told = backend.engine.timings_in(answer.extra, usage)
        timing = Timing(uncached, output, seconds, first, not slot.needs_load, slot.beside, *told)
        backend.performance.answered(model, candidate.estimate.speeds, timing, opening)

    def cached(self, target: Target, answer: Answer, context: RequestContext, sent: Callable[[], Request]) -> None:
        if (prompt := answer.tokens("prompt_tokens")) and _tells_cache(answer):
            performance = self._backend(target).performance
            performance.note_cache(target.model, prompt, answer.cached_tokens)
            performance.misses.note(target.model, context, sent, prompt, answer.cached_tokens)

    def repairs_worked(self, applied: Collection[Repair], asked_for: Mapping[Target, Iterable[Repair]]) -> None:
        """Only a repair that led to an answer is remembered, and then for each target that called for it."""
        for target, fixes in asked_for.items():
            if target.backend in self._seen.backends:
                self._seen.note_fixes(target, (f for f in fixes if f in applied and BY_NAME[f.name].is_remembered))

    def cannot_serve(self, target: Target, fixes: Iterable[Repair]) -> None:
        """No answer has borne this out, so it only orders targets, and changes nobody's request."""
        self._seen.note_refusal(target, fixes)

    def ran_out_of_memory(self, target: Target, size: float, slot: Slot, refused: bool) -> None:
        """An abort in mid-answer says nothing of the prompt's size."""
        backend = self._backend(target)
        _adjust_turns(backend, slot)
        if refused and size >= TINY_PROMPT and not is_crowded(backend, slot) and not self._request.has_media:
            if not meets_memory_limit(self._seen.memory_limits.get(target), size):
                log("memory wall learned", backend=target.backend, model=target.model, estimated_tokens=int(size))
            self._seen.limit_memory(target, size)

    def _backend(self, target: Target) -> Backend:
        return self._seen.backends[target.backend]

    def _is_one_text(self) -> bool:
        return self._request.generates and not self._request.has_media

    def _blame(self, backend: Backend, target: Target) -> None:
        """Once for each request, so that one poisonous request cannot set a box aside."""
        if target in self._blamed:
            return
        self._blamed.add(target)
        if (failing := backend.note_failure(target.model)) >= BROKEN_AFTER:
            self._seen.eject(target)
            if failing == BROKEN_AFTER:
                backend.queue.changed.notify()
                log("target set aside", backend=target.backend, model=target.model)


def _tells_cache(answer: Answer) -> bool:
    return section(answer.usage or {}, "prompt_tokens_details").get("cached_tokens") is not None


def _adjust_turns(backend: Backend, slot: Slot) -> None:
    queue, pool, others = backend.queue, backend.shared_pool(slot.claim.model), slot.peak_tokens - slot.claim.tokens
    if others > (0 if pool else slot.claim.tokens / 2):
        before = queue.budget
        queue.limit_tokens(min(pool, slot.peak_tokens / 2) if pool else max(FEWEST_TOKENS, slot.peak_tokens / 2))
        if queue.budget != before:
            log("taking turns", backend=backend.name, tokens_at_once=queue.budget)
    elif not pool and not others:
        queue.lift_token_limit()  # it fails alone too, so a crowd was not the cause
