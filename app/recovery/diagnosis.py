"""From an attempt that broke to what the policy needs to know of it. Pure."""

from dataclasses import replace
from typing import NamedTuple

from app.policy.retries import BAD_REQUEST
from app.policy.state import RecoveryState
from app.policy.steps import Answered, AttemptPlan
from app.rewrite.repairs.table import Repair, repairs_for
from app.upstream.attempt import AttemptFailed
from app.upstream.output import AttemptCompleted
from classifier import Fault, Reason, Verdict
from classifier.refusals import Refusal
from engines.chat.answer import Answer
from engines.chat.request import Request

# Engines answer 500 to whatever their request parser or their template throws.
MAY_BE_A_REFUSAL = (*BAD_REQUEST, Reason.SERVER_ERROR, Reason.UNKNOWN)


class Diagnosis(NamedTuple):
    cure: tuple[Repair, ...] = ()
    impossible: tuple[Repair, ...] = ()  # what the target cannot do for this request
    is_unexplained: bool = False


def diagnose(verdict: Verdict, broke: AttemptFailed, sent: Request, before: Verdict | None) -> Diagnosis:
    """`before` is the same target's last verdict on this request."""
    if broke.had_output or broke.failure.fault or verdict.reason not in MAY_BE_A_REFUSAL:
        return Diagnosis()
    refusal = Refusal(verdict, broke.failure)
    cure = repairs_for(refusal, sent)
    # A fault of the engine's may pass by itself, so nothing is given up for it until it has come twice.
    is_sure = verdict.reason in BAD_REQUEST or (before is not None and before.message == verdict.message)
    if (cure.applied or cure.impossible) and (is_sure or not (cure.loses or cure.impossible)):
        return Diagnosis(cure.applied, cure.impossible)
    # The history's calls are sound, or there would be a cure. So the model wrote the one that is complained of.
    is_the_models_call = refusal.says(r"parse tool.call arg")
    names_nothing = verdict.vague and not refusal.names_part_of(sent.body)
    return Diagnosis(is_unexplained=verdict.reason is Reason.FORMAT_ERROR and (names_nothing or is_the_models_call))


def with_counts(verdict: Verdict, broke: AttemptFailed, window: int | None) -> Verdict:
    """An answer that filled the window has its counts in its usage."""
    if verdict.rule == Fault.WINDOW_FULL and broke.usable and isinstance(broke.usable.answer, Answer):
        return replace(verdict, prompt_tokens=broke.usable.answer.tokens("prompt_tokens"), window=window)
    return verdict


def for_the_client(offer: AttemptPlan, state: RecoveryState, whole: AttemptCompleted) -> Answered:
    answer = whole.answer
    if offer.short and state.short and isinstance(answer, Answer):
        # Clients that compact by the usage they are told would otherwise never do so.
        answer = answer.with_more_tokens(
            prompt=round((state.size - state.short.size) * state.token_ratio(offer.candidate))
        )
    return Answered(offer, answer, whole.unsent)
