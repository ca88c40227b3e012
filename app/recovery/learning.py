"""What one request's attempts teach the fleet."""

from app.core.logs import log
from app.core.route import Target
from app.fleet.backend import Backend
from app.fleet.observations import Observations
from app.fleet.queue import Slot
from classifier import Fault, Reason, Verdict
from engines.inference.base import as_window

OPENING_UP, OPENING_A_POOL = 1.25, 1.05  # for each success; a pool's size is known, so there is little to find
FEWEST_TOKENS = 1024  # at once, where there is no pool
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


class Learner:
    def __init__(self, observations: Observations, is_one_prompt: bool) -> None:
        self._observations, self._is_one_prompt = observations, is_one_prompt
        self._blamed: set[Target] = set()

    def starting(self, backend: Backend, target: Target) -> None:
        """A trial is one request, so the others keep away until it has ended."""
        if backend.failing(target.model) >= BROKEN_AFTER and target not in self._observations.aside:
            self._observations.set_aside(target)

    def answered(self, backend: Backend, target: Target, size: float, counted: int | None) -> None:
        observations = self._observations
        backend.queue.open_up(OPENING_A_POOL if backend.shared_pool(target.model) else OPENING_UP)
        observations.settle(target, size, counted)
        if counted and self._is_one_prompt:
            backend.sizes.learn_scale(target.model, size, counted)
        if observations.meets_wall(target, size):
            observations.drop_wall(target)
            log("memory wall fell", backend=target.backend, model=target.model)
        if target in observations.aside:
            observations.take_back(target)
            if backend.failing(target.model):
                log("target taken back", backend=target.backend, model=target.model)
        backend.note_success(target.model)

    def failed(self, backend: Backend, target: Target, size: float, verdict: Verdict) -> None:
        if verdict.rule == Fault.UNREACHABLE:
            backend.mark_down(verdict)
        elif verdict.reason in THE_BOXS_FAULT:
            self._blame(backend, target)
        elif verdict.reason is Reason.CONTEXT_OVERFLOW and self._is_one_prompt:
            if verdict.should_compress and (window := as_window(verdict.window)):
                backend.sizes.learn_window(target.model, window, backend.describe(target.model).window)
            backend.sizes.learn_scale(target.model, size, verdict.prompt_tokens or 0)

    def ran_out_of_memory(self, backend: Backend, target: Target, size: float, slot: Slot, refused: bool) -> bool:
        """Returns whether the crowd alone explains it. An abort in mid-answer says nothing of the prompt's size."""
        queue, pool, others = backend.queue, backend.shared_pool(target.model), slot.crowd - slot.tokens
        if others > (0 if pool else slot.tokens / 2):
            before = queue.budget
            queue.take_turns(min(pool, slot.crowd / 2) if pool else max(FEWEST_TOKENS, slot.crowd / 2))
            if queue.budget != before:
                log("taking turns", backend=target.backend, tokens_at_once=queue.budget)
            if pool:
                return True
        elif not pool and not others:
            queue.stop_taking_turns()  # it fails alone too, so a crowd was not the cause
        if refused:
            if not self._observations.meets_wall(target, size):
                log("memory wall learned", backend=target.backend, model=target.model, estimated_tokens=int(size))
            self._observations.hit_wall(target, size)
        return False

    def _blame(self, backend: Backend, target: Target) -> None:
        """Once for each request, so that one poisonous request cannot set a box aside."""
        if target in self._blamed:
            return
        self._blamed.add(target)
        if (failing := backend.note_failure(target.model)) >= BROKEN_AFTER:
            self._observations.set_aside(target)
            if failing == BROKEN_AFTER:
                log("target set aside", backend=target.backend, model=target.model)
