"""An attempt under way: what its stages are told, what it is charged, and what its answer becomes for the client."""

import math
from dataclasses import dataclass

from app.accounts.spending import Reservation
from app.accounts.usage import has_counts, tokens_used
from app.core.context import RequestContext
from app.core.records import NO_TOKENS, Tokens
from app.fleet.admission import Slot
from app.fleet.backend import Backend
from app.fleet.target_stats import MIN_RATIO
from app.output.pipeline import Finished
from app.output.stage import StageContext
from app.policy.next_step import correction_for
from app.policy.state import RecoveryState
from app.policy.steps import Answered, AttemptPlan
from app.policy.window import MOST_UNDERESTIMATED
from app.rewrite.asking_again import Correct
from app.rewrite.edits import ApplySettings, Rendered
from app.upstream.attempt import Attempt
from engines.chat.answer import Answer, Choice
from engines.chat.complaint import Complaint
from engines.chat.json import count
from engines.chat.messages import REASONING_FIELDS, text_of
from engines.chat.request import Request

DOUBTFUL_FIT = 0.9  # of the window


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

    def correction(self, said: Choice, complaint: Complaint) -> Correct:
        earlier = self.state.correction
        counted = count((self.attempt.usage or {}).get("prompt_tokens"))
        return Correct(said, complaint, earlier.prompt_tokens if earlier else counted)

    def for_the_client(self, finished: Finished) -> Answered:
        answer = finished.answer
        candidate = self.plan.candidate
        state = self.state
        if state.correction and state.correction.prompt_tokens and isinstance(answer, Answer):
            added = (answer.tokens("prompt_tokens") or 0) - state.correction.prompt_tokens
            answer = answer.with_more_tokens(prompt=-max(0, added))
        if self.plan.compressed and isinstance(answer, Answer):
            # Clients that compact by the usage they are told would otherwise never do so.
            lost = state.estimate(candidate) - state.estimate(candidate, compressed=True)
            answer = answer.with_more_tokens(prompt=round(lost * state.token_ratio(candidate)))
        return Answered(self.plan, answer, finished.unsent, repairs=self.rendered.repairs, mended=finished.mended)


def stage_context(
    context: RequestContext, state: RecoveryState, plan: AttemptPlan, backend: Backend, sent: Request
) -> StageContext:
    candidate = plan.candidate
    info = backend.describe(candidate.target.model)
    window = sent.window or backend.window(candidate.target.model)
    may_be_cut = candidate.cuts_silently and sent.generates and window == info.window
    # A cut shows only in the count at the end, so near the window the client is sent nothing until then.
    is_doubtful = may_be_cut and state.tokens(candidate, plan.compressed) > DOUBTFUL_FIT * (window or math.inf)
    correction = correction_for(state, plan)
    return StageContext(
        ApplySettings(candidate.settings).apply(context.request),
        wire=backend.engine.wire_for(info),
        delivered=state.delivered,
        text_before=correction.complaint.text_before if correction else None,
        continues=info.continues,
        resumes=context.config.stream.resume,
        continuable=candidate.continuable,
        holds_all=(context.route.hold or context.request.holds or is_doubtful) and not state.delivered.text,
        as_sent=sent,
        window=window,
        least_prompt=_least_prompt(state, plan, sent, window or 0) if may_be_cut else None,
    )


def _least_prompt(state: RecoveryState, plan: AttemptPlan, sent: Request, window: int) -> int:
    """From the last turn's count, where the history may since have outgrown the window.

    Templates drop earlier reasoning, so a history that has some proves nothing.
    """
    turn = plan.candidate.last_turn
    growth = state.estimate_as_asked(plan.candidate, plan.compressed) - turn.size if turn else 0
    if not (turn and turn.tokens and growth > 0 and turn.tokens + growth * MOST_UNDERESTIMATED >= window):
        return 0
    replies = (message for message in sent.messages if message["role"] == "assistant")
    has_reasoning = any(any(map(each.get, REASONING_FIELDS)) or "</think>" in text_of(each) for each in replies)
    return 0 if has_reasoning else turn.tokens + math.ceil(growth * MIN_RATIO)
