"""What one request's attempts teach the fleet."""

from app.fleet.backend import Backend, Target
from app.fleet.gate import Ticket
from app.fleet.lessons import Lessons
from app.observe.logs import log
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
    def __init__(self, lessons: Lessons, is_one_prompt: bool) -> None:
        self._lessons, self._is_one_prompt = lessons, is_one_prompt
        self._blamed: set[Target] = set()

    def starting(self, backend: Backend, target: Target) -> None:
        """A trial is one request, so the others keep away until it has ended."""
        if backend.failing(target.model) >= BROKEN_AFTER and target not in self._lessons.aside:
            self._lessons.set_aside(target)

    def answered(self, backend: Backend, target: Target, size: float, counted: int | None) -> None:
        lessons = self._lessons
        backend.gate.open_up(OPENING_A_POOL if backend.shared_pool(target.model) else OPENING_UP)
        lessons.settle(target, size, counted)
        if counted and self._is_one_prompt:
            backend.sizes.learn_scale(target.model, size, counted)
        if lessons.meets_wall(target, size):
            lessons.drop_wall(target)
            log("memory wall fell", backend=target.backend, model=target.model)
        if target in lessons.aside:
            lessons.take_back(target)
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

    def ran_out_of_memory(self, backend: Backend, target: Target, size: float, ticket: Ticket, refused: bool) -> bool:
        """Returns whether the crowd alone explains it. An abort in mid-answer says nothing of the prompt's size."""
        gate, pool, others = backend.gate, backend.shared_pool(target.model), ticket.crowd - ticket.tokens
        if others > (0 if pool else ticket.tokens / 2):
            before = gate.budget
            gate.take_turns(min(pool, ticket.crowd / 2) if pool else max(FEWEST_TOKENS, ticket.crowd / 2))
            if gate.budget != before:
                log("taking turns", backend=target.backend, tokens_at_once=gate.budget)
            if pool:
                return True
        elif not pool and not others:
            gate.stop_taking_turns()  # it fails alone too, so a crowd was not the cause
        if refused:
            if not self._lessons.meets_wall(target, size):
                log("memory wall learned", backend=target.backend, model=target.model, estimated_tokens=int(size))
            self._lessons.hit_wall(target, size)
        return False

    def _blame(self, backend: Backend, target: Target) -> None:
        """Once for each request, so that one poisonous request cannot set a box aside."""
        if target in self._blamed:
            return
        self._blamed.add(target)
        if (failing := backend.note_failure(target.model)) >= BROKEN_AFTER:
            self._lessons.set_aside(target)
            if failing == BROKEN_AFTER:
                log("target set aside", backend=target.backend, model=target.model)
