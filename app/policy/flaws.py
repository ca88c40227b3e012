"""What follows when an answer arrives whole and is still no answer. Pure.

A flawed answer is asked for again at once, on another target if there is one, and twice at most. One that the client
could use is kept meanwhile, and is given if nothing better comes.
"""

from dataclasses import replace

from app.policy.state import RecoveryState
from app.policy.steps import Failed
from app.scheduling.candidate import Candidate
from classifier import Cause, Fault, Verdict
from engines.chat.answer import Answer
from engines.chat.request import Request

MAX_SAMPLES = 3
THE_MODELS_OWN = (Cause.LOOP, Cause.EMPTY, Cause.BAD_CALL, Cause.BAD_JSON)  # garbage is the box's
NEARLY_GREEDY, VARIED = 0.1, 0.6  # temperatures
NARROWING = ("top_k", "top_p")


def is_flaw(verdict: Verdict) -> bool:
    return verdict.cause in THE_MODELS_OWN or verdict.cause is Cause.GARBAGE


def after_flaw(state: RecoveryState, failed: Failed) -> RecoveryState:
    target = state.of(failed.offer.candidate)
    varies = state.must_vary or failed.verdict.cause in THE_MODELS_OWN
    state = replace(state, flaws=state.flaws + 1, must_vary=varies)
    return state.with_target(failed.offer.candidate, replace(target, flaws=target.flaws + 1))


def after_window_full(state: RecoveryState, failed: Failed) -> RecoveryState:
    """The prompt fits, so nobody would refuse it. Only a larger window has room for its answer too."""
    offer, kept = failed.offer, failed.usable
    assert failed.verdict.rule == Fault.WINDOW_FULL and kept and isinstance(kept.answer, Answer)
    prompt, output = failed.verdict.prompt_tokens, kept.answer.output_tokens
    size = state.short.size if offer.short and state.short else state.size
    token_ratio = {(offer.candidate.route, offer.short): prompt / max(1.0, size)} if prompt else {}
    filled = {**state.filled, offer.short: max(state.filled.get(offer.short, 0), failed.verdict.window or 0)}
    return replace(state, counted={**state.counted, **token_ratio}, filled=filled, answer_tokens=output)


def resampled(request: Request, state: RecoveryState, candidate: Candidate) -> Request:
    """Under greedy sampling or a fixed seed, the same model would say the same again."""
    if not (request.generates and (state.must_vary or state.of(candidate).flaws)):
        return request
    body = {name: value for name, value in request.body.items() if not _is_greedy(name, value)}
    temperature = body.get("temperature")
    if temperature < NEARLY_GREEDY if isinstance(temperature, int | float) else candidate.greedy_by_default:
        body["temperature"] = VARIED
    if type(body.get("seed")) is int and body["seed"] >= 0:
        body["seed"] ^= state.flaws
    return replace(request, body=body)


def _is_greedy(name: str, value: object) -> bool:
    return name in NARROWING and isinstance(value, int | float) and (value == 1 if name == "top_k" else value < 0.1)
