"""What an answer's counts show that its finish reason does not: a limit that cut it, or a prompt that was cut."""

import math

from msgspec.structs import replace

from app.output.stage import InvalidAnswer, StageContext
from classifier import Fault
from engines.chat.answer import CUT_SHORT, Answer
from engines.chat.json import arguments_of

WINDOW_MARGIN = 16  # tokens. Engines stop a few short of the window, and count the last ones in their own ways
NEAR_THE_WINDOW = 0.75


def with_true_finish(answer: Answer, context: StageContext) -> Answer:
    """Some servers finish with `stop` or `tool_calls` even if a limit cut the answer."""
    choice = answer.choices[0]
    if len(answer.choices) > 1 or choice.finish_reason in CUT_SHORT or not _was_cut(answer, context):
        return answer
    return replace(answer, choices=[replace(choice, finish_reason="length")])


def _was_cut(answer: Answer, context: StageContext) -> bool:
    """A call that is whole ended by itself."""
    sent = context.sent
    if sent.window and _used(answer) > sent.window + WINDOW_MARGIN:  # it went on, and dropped the start of the prompt
        return True
    met_the_limit = answer.output_tokens >= (sent.asked_output or math.inf)
    if calls := answer.choices[0].tool_calls:
        is_open = arguments_of(calls[-1]["function"]["arguments"]) is None
        return is_open and (met_the_limit or _reached_window(answer, context))
    return answer.output_tokens == sent.asked_output and not context.wire.tells_a_cut


def if_window_is_full(answer: Answer, context: StageContext) -> InvalidAnswer | None:
    request = context.request
    is_cut = request.is_guarded and len(answer.choices) == 1 and answer.choices[0].finish_reason == "length"
    if is_cut and _reached_window(answer, context) and answer.output_tokens < (request.asked_output or math.inf):
        return InvalidAnswer(Fault.WINDOW_FULL, "the answer stopped at the end of the window", is_usable=True)
    return None


def if_prompt_was_cut(answer: Answer, context: StageContext) -> InvalidAnswer | None:
    """A count at the window proves it. So does one near the window that did not grow with the history."""
    counted = answer.tokens("prompt_tokens")
    if not (context.least_prompt is not None and context.window and counted):
        return None
    if (
        context.window - 1 <= counted <= context.window
        or NEAR_THE_WINDOW * context.window < counted < context.least_prompt
    ):
        return InvalidAnswer(Fault.PROMPT_CUT, "its count shows that it dropped part of the prompt", spoils_text=True)
    return None


def _used(answer: Answer) -> int:
    return (answer.tokens("prompt_tokens") or 0) + answer.output_tokens


def _reached_window(answer: Answer, context: StageContext) -> bool:
    met_the_room = answer.output_tokens == context.sent.output_room
    return met_the_room or (context.window is not None and _used(answer) >= context.window - WINDOW_MARGIN)
