"""An attempt under way: what its stages are told, what it is charged, and what its answer becomes for the client."""

from dataclasses import dataclass

from app.accounts.spending import Reservation
from app.accounts.usage import has_counts, tokens_used
from app.core.context import RequestContext
from app.core.records import NO_TOKENS, Tokens
from app.fleet.admission import Slot
from app.fleet.backend import Backend
from app.output.pipeline import Finished
from app.output.stage import StageContext
from app.policy.state import RecoveryState
from app.policy.steps import Answered, AttemptPlan
from app.rewrite.edits import ApplySettings, Rendered
from app.scheduling.candidate import Candidate
from app.upstream.attempt import Attempt
from engines.chat.answer import Answer
from engines.chat.request import Request


@dataclass(frozen=True, slots=True, kw_only=True)
class Sending:
    plan: AttemptPlan
    state: RecoveryState  # in which it began
    rendered: Rendered
    slot: Slot
    reservation: Reservation | None
    attempt: Attempt

    def settle(self) -> Tokens:
        """Gives the tokens that it used, and charges them where there is a cap."""
        attempt = self.attempt
        used = NO_TOKENS
        if not attempt.cost_nothing:
            prompt = self.state.tokens(self.plan.candidate, self.plan.compressed)
            used = tokens_used(attempt.usage, prompt, lambda: attempt.said)
        if self.reservation:
            total = used.prompt + used.completion
            # Without the provider's own count, all that was reserved: it bills hidden reasoning too.
            is_known = attempt.cost_nothing or has_counts(attempt.usage)
            self.reservation.settle(total if is_known else max(total, self.reservation.tokens))
        return used

    def for_the_client(self, finished: Finished) -> Answered:
        answer = finished.answer
        candidate = self.plan.candidate
        state = self.state
        if self.plan.compressed and isinstance(answer, Answer):
            # Clients that compact by the usage they are told would otherwise never do so.
            lost = state.estimate(candidate) - state.estimate(candidate, compressed=True)
            answer = answer.with_more_tokens(prompt=round(lost * state.token_ratio(candidate)))
        return Answered(self.plan, answer, finished.unsent, self.rendered.repairs)


def stage_context(
    context: RequestContext, state: RecoveryState, candidate: Candidate, backend: Backend, sent: Request
) -> StageContext:
    info = backend.describe(candidate.target.model)
    return StageContext(
        ApplySettings(candidate.settings).apply(context.request),
        wire=backend.engine.wire_for(info),
        delivered=state.delivered,
        continues=info.continues,
        resumes=context.config.stream.resume,
        continuable=candidate.continuable,
        holds_all=(context.route.hold or context.request.holds) and not state.delivered.text,
        output_limit=sent.asked_output,
        window=backend.window(candidate.target.model),
    )
