"""Which limit ended an answer: the client's, or the window. No I/O."""

from msgspec.structs import replace

from app.upstream.payload import UpstreamRequest
from engines.chat.answer import Answer
from engines.chat.json import arguments_of

WINDOW_MARGIN = 16  # tokens. Engines stop a few short of the window, and count the last ones in their own ways


def with_true_finish(answer: Answer, dispatch: UpstreamRequest) -> Answer:
    """Some servers finish with `tool_calls` whenever there is one, even if a limit cut it."""
    choice, limit = answer.choices[0], dispatch.max_tokens or dispatch.request.asked_output
    if not (choice.tool_calls and len(answer.choices) == 1):
        return answer
    met_a_limit = (limit and answer.output_tokens >= limit) or _reached_window(answer, dispatch)
    if not met_a_limit or arguments_of(choice.tool_calls[-1]["function"]["arguments"]) is not None:
        return answer
    return replace(answer, choices=[replace(choice, finish_reason="length")], original=None)


def filled_window(answer: Answer, dispatch: UpstreamRequest) -> bool:
    asked = dispatch.request.asked_output
    is_cut = len(answer.choices) == 1 and answer.choices[0].finish_reason == "length"
    return is_cut and not (asked and answer.output_tokens >= asked) and _reached_window(answer, dispatch)


def _reached_window(answer: Answer, dispatch: UpstreamRequest) -> bool:
    used = (answer.tokens("prompt_tokens") or 0) + answer.output_tokens
    return dispatch.window is not None and used >= dispatch.window - WINDOW_MARGIN
