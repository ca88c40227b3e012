"""What a dialect needs to know of an answer: its text, its whole calls, why it stopped, what it cost."""

from collections.abc import Callable, Iterable, Iterator
from math import ceil
from typing import NamedTuple

from app.api.errors import ApiError
from engines.chat.answer import CUT_SHORT, Answer, Choice, Delta
from engines.chat.json import Json, arguments_of
from engines.chat.request import chat_size
from engines.chat.size import text_tokens, value_tokens

LENGTH, FILTERED = CUT_SHORT
BROKEN_CALL = "the model wrote a tool call that has no name, or whose arguments are not a JSON object"


class ToolCall(NamedTuple):
    """It has no id: boxes count theirs from 1 in each answer, and Claude Code drops a call whose id it has seen."""

    name: str
    arguments: str
    fields: Json | None  # None only for raw input


class Conclusion(NamedTuple):
    cut_by: str | None  # LENGTH or FILTERED
    calls: list[ToolCall]


def broken_answer(why: str) -> ApiError:
    return ApiError(502, f"Server error: {why}.", "server_error", "server_error")


def spoken(pieces: Iterable[Delta]) -> Iterator[tuple[str, str]]:
    """Each text, after its kind: thinking, text or refusal."""
    for piece in pieces:
        if piece.text:
            yield "thinking" if piece.is_reasoning else "text", piece.text
        if piece.extra and (refusal := piece.extra.get("refusal")) and isinstance(refusal, str):
            yield "refusal", refusal


def conclusion_of(answer: Answer, is_raw: Callable[[ToolCall], bool] = lambda call: False) -> Conclusion:
    """Clients run any call that they get. So one that was cut is left out, and one that is broken raises ApiError."""
    choice = answer.choices[0]
    calls = [_call(**each["function"]) for each in choice.whole_calls]
    cut_by = choice.finish_reason if choice.finish_reason in CUT_SHORT else None
    whole = [call for call in calls if call.name and (call.fields is not None or is_raw(call))]
    if len(whole) < len(calls) and not cut_by:
        raise broken_answer(BROKEN_CALL)
    return Conclusion(cut_by, whole)


def _call(name: str, arguments: str) -> ToolCall:
    return ToolCall(name, arguments if arguments.strip() else "{}", arguments_of(arguments))


def tokens_of(answer: Answer, request: Json, prompt_size: Callable[[Json], float] = chat_size) -> tuple[int, int]:
    """Of the prompt and the output. Estimated where the backend gave no count: clients decide by it when to compact."""
    prompt = answer.tokens("prompt_tokens") or ceil(prompt_size(request))
    return prompt, answer.tokens("completion_tokens") or ceil(sum(map(_output_size, answer.choices)))


def _output_size(choice: Choice) -> float:
    calls = value_tokens([call["function"] for call in choice.tool_calls])
    return text_tokens(choice.reasoning) + text_tokens(choice.text) + calls
