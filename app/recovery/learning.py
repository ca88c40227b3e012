"""What one request's attempts teach the fleet."""

from app.fleet.backend import Backend, Target
from app.fleet.gate import Ticket
from app.fleet.lessons import Lessons
from app.observe.logs import log
from classifier import Fault, Reason, Verdict
from engines.inference.base import as_window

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
        backend.gate.open_up()
        lessons.settle(target, size, counted)
        if counted and self._is_one_prompt:
            backend.sizes.learn_scale(target.model, size, counted)
        if lessons.meets_wall(target, size):
            lessons.drop_wall(target)
            log("memory wall fell", backend=target.backend, model=target.model)
        if target in lessons.aside:
            lessons.take_back(target)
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
        is_crowded, pool = ticket.crowd > ticket.tokens, backend.shared_pool(target.model)
        if is_crowded:
            before = backend.gate.budget
            backend.gate.take_turns(ticket, pool)
            if backend.gate.budget != before:
                log("taking turns", backend=target.backend, tokens_at_once=backend.gate.budget)
        if is_crowded and pool:
            return True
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
