"""The tokens that one attempt used, and those that a provider may bill for it. Pure."""

import msgspec

from app.core.records import Tokens
from app.upstream.attempt import AttemptFailed
from app.upstream.output import AttemptCompleted
from classifier import Fault
from engines.chat.answer import Answer, Relayed
from engines.chat.json import Json, count
from engines.chat.size import text_tokens, value_tokens

NEVER_SENT = (Fault.UNREACHABLE, Fault.NO_SOCKETS)
GATEWAY_TIMEOUTS = (504, 524)  # the provider behind the gateway may have gone on


class _Usage(msgspec.Struct):
    usage: dict[str, object] | None = None


def tokens_used(ending: AttemptCompleted | AttemptFailed | None, prompt: int, streamed: float) -> Tokens:
    """With no `ending` the attempt was cancelled. `prompt` is an estimate, and `streamed` a count of deltas."""
    if usage := _usage_of(ending):
        told = Answer([], usage)
        total = told.tokens("total_tokens") or 0
        prompt = (
            told.tokens("prompt_tokens")
            or count(usage.get("input_tokens"))
            or max(0, total - told.output_tokens)
            or prompt
        )
        # Some providers count thinking only in the total.
        return Tokens(prompt, told.cached_tokens, max(told.output_tokens, total - prompt))
    if isinstance(ending, AttemptCompleted):
        choices = ending.answer.choices if isinstance(ending.answer, Answer) else []
        written = (text_tokens(each.reasoning + each.text) + value_tokens(each.whole_calls or None) for each in choices)
        return Tokens(prompt, 0, round(sum(written)))
    if ending and _did_no_work(ending):
        return Tokens()
    return Tokens(prompt, 0, round(max(streamed, text_tokens(ending.said) if ending else 0)))


def tokens_billed(ending: AttemptCompleted | AttemptFailed | None, used: Tokens, reserved: int) -> int:
    """Without the provider's own count, all that was reserved: it bills hidden reasoning, and answers that we left."""
    is_known = _usage_of(ending) or not any(used)
    return max(used.prompt + used.completion, 0 if is_known else reserved)


def _did_no_work(broke: AttemptFailed) -> bool:
    failure = broke.failure
    is_refusal = failure.fault is None and failure.status not in GATEWAY_TIMEOUTS
    return failure.fault in NEVER_SENT or (is_refusal and not broke.had_output)


def _usage_of(ending: AttemptCompleted | AttemptFailed | None) -> Json | None:
    usage = ending and ending.usage
    if isinstance(ending, AttemptCompleted) and isinstance(ending.answer, Relayed):
        try:
            usage = msgspec.json.decode(ending.answer.body, type=_Usage).usage
        except (ValueError, RecursionError):  # audio, or plain text
            return None
    counts = ("prompt_tokens", "completion_tokens", "total_tokens")
    return usage if usage and any(count(usage.get(name)) for name in counts) else None
