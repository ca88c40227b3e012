"""The tokens that one attempt used: as the backend counted them, or else estimated. Pure."""

import msgspec

from app.core.answer import Answer, Delivered, Relayed
from app.core.records import Tokens
from app.upstream.attempt import Break
from app.upstream.output import Whole
from classifier import Fault
from engines.context.size import text_tokens, value_tokens
from engines.inference.base import count

# The backend had the prompt, and may have gone on working after we left.
CUT_OFF = (Fault.NO_OUTPUT, Fault.SILENCE)


class _Usage(msgspec.Struct):
    usage: dict[str, object] | None = None


def tokens_used(ending: Whole | Break | None, prompt: int, before: Delivered, streamed: float) -> Tokens:
    """With no `ending` the attempt was cancelled. `prompt` is an estimate, and `streamed` a count of deltas."""
    if isinstance(ending, Whole):
        answer = ending.answer
        return _of_answer(answer, prompt, before) if isinstance(answer, Answer) else _of_relayed(answer, prompt)
    if ending is None or was_cut_off(ending) or ending.had_output or ending.usable:
        return Tokens(prompt, 0, round(max(streamed, text_tokens(ending.said) if ending else 0)))
    return Tokens()


def was_cut_off(ending: Whole | Break | None) -> bool:
    return ending is None or (isinstance(ending, Break) and ending.failure.fault in CUT_OFF)


def _of_answer(answer: Answer, prompt: int, before: Delivered) -> Tokens:
    """A continued answer's usage is that of the whole, and its first part has been counted as an earlier attempt's."""
    earlier = before.tokens if before.text else 0
    written = (
        text_tokens(each.reasoning + each.text) + value_tokens(each.whole_calls or None) for each in answer.choices
    )
    told, output = answer.tokens("prompt_tokens"), answer.output_tokens or round(sum(written))
    return Tokens(told + earlier if told else prompt, answer.cached_tokens, max(0, output - earlier))


def _of_relayed(reply: Relayed, prompt: int) -> Tokens:
    try:
        usage = msgspec.json.decode(reply.body, type=_Usage).usage or {}
    except (ValueError, RecursionError):  # audio, or plain text
        usage = {}
    return Tokens(count(usage.get("prompt_tokens")) or count(usage.get("total_tokens")) or prompt)
