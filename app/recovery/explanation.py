"""What a trace says of the policy's steps: what is being done, what was passed over, and what was lost. Pure."""

from collections import Counter
from collections.abc import Sequence

from app.core.context import RequestContext
from app.core.records import CompressionReport
from app.policy.fit import fits, seems_too_small
from app.policy.state import RecoveryState
from app.policy.steps import Compress, Evict, GiveUp, Prepare, Queue, Resume, Send, Step, Wait
from app.scheduling.candidate import Candidate
from engines.chat.messages import Message, text_of

ROLES = ("system", "developer", "user", "assistant", "tool")  # any other is the client's own text


def activity(step: Step) -> tuple[str, str] | None:
    """What is done and where, for a step that takes time."""
    match step:
        case Send() | Resume():
            return "attempt", str(step.offer.candidate.target)
        case Queue():
            return "queue", str(step.offer.candidate.target)
        case Prepare():
            return step.what.name.lower(), str(step.offer.candidate.target)
        case Evict():
            return "evict", str(step.candidate.target)
        case Wait():
            return "wait", ""
        case Compress():
            return "compress", ""
    return None


def skipped(step: Step, state: RecoveryState, candidates: Sequence[Candidate]) -> dict[str, str]:
    """Targets that have not been asked, and could not have been. Fallbacks count only once it has come to them."""
    if not isinstance(step, Send | Resume | GiveUp):
        return {}
    offer = None if isinstance(step, GiveUp) else step.offer
    return {
        str(each.target): why
        for each in candidates
        if not offer or (each.target != offer.candidate.target and (offer.candidate.fallback or not each.fallback))
        if not state.of(each).verdict and (why := _hindrance(state, each))
    }


def _hindrance(state: RecoveryState, candidate: Candidate) -> str:
    hindrances = {
        "draining": candidate.is_draining,
        "down": not candidate.up,
        "set_aside": candidate.is_ejected,
        "unable": candidate.lacks,
        "too_small": seems_too_small(state, candidate) or not fits(state, candidate, short=False),
        "memory": candidate.memory_limit and state.size >= candidate.memory_limit,
        "full": candidate.full,
    }
    return next((name for name, holds in hindrances.items() if holds), "")


def shortening(context: RequestContext, state: RecoveryState, *, reused: bool) -> CompressionReport:
    assert state.short
    compaction, whole = state.short.compaction, context.request.messages
    made, routes = compaction.made, (context.route, *context.route.fallbacks)
    is_set = any((route.name, route.context_window) == (made.route, made.window) for route in routes)
    gone = _tally(whole[: compaction.covers]) - _tally(compaction.replacement)
    return CompressionReport(
        made.route,
        made.window,
        "guess" if made.window_is_guessed else "config" if is_set else "backend",
        round(state.size * made.token_ratio),
        round(state.short.size * made.token_ratio),
        len(whole),
        dict(Counter(role if role in ROLES else "other" for role, _ in gone.elements())),
        reused,
    )


def _tally(messages: list[Message]) -> Counter[tuple[str, str]]:
    return Counter((message["role"], text_of(message)) for message in messages)
