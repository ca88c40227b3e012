"""An answer, as the parts of an Anthropic message."""

from collections.abc import Iterable, Iterator
from math import ceil

import msgspec

from app.api.dialects.messages.request import prompt_size
from app.api.errors import ApiError
from app.recovery.answer import Answer, Choice, Piece, new_id
from engines.context.size import text_tokens, value_tokens
from engines.inference import Json

CUT_SHORT = {"length": "max_tokens", "content_filter": "refusal"}
MATCHED_STOP = ("stop_reason", "matched_stop")  # where vLLM and SGLang name the stop string
BROKEN_CALL = "Server error: the model wrote a tool call that has no name, or whose arguments are not a JSON object."
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def error_of(error: ApiError) -> Json:
    kind = ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": error.message}}


def prose(pieces: Iterable[Piece]) -> Iterator[tuple[str, str]]:
    """The type of block that each piece belongs in, and its text."""
    for piece in pieces:
        if piece.text:
            yield "thinking" if piece.is_reasoning else "text", piece.text
        if piece.extra and isinstance(refusal := piece.extra.get("refusal"), str):
            yield "text", refusal


def prose_block(kind: str, text: str) -> Json:
    return {"type": kind, kind: text} | ({"signature": ""} if kind == "thinking" else {})


def tool_blocks(choice: Choice) -> list[Json]:
    """A broken call is left out where the stop reason says that the answer was cut short, and is else an error."""
    was_cut, blocks = choice.finish_reason in CUT_SHORT, []
    for call in choice.tool_calls:
        name, text = call["function"]["name"], call["function"]["arguments"]
        arguments = _object(text) if text.strip() or was_cut else {}  # some servers send nothing for no arguments
        if name and arguments is not None:
            # Boxes count their ids from 1 in each answer, and Claude Code drops a call whose id it has seen.
            blocks.append({"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": arguments})
        elif not was_cut:
            raise ApiError(502, BROKEN_CALL, "server_error", "server_error")
    return blocks


def _object(text: str) -> Json | None:
    try:
        return msgspec.json.decode(text, type=dict)
    except (ValueError, RecursionError):
        return None


def stop_of(choice: Choice, request: Json) -> Json:
    reason = CUT_SHORT.get(choice.finish_reason) or ("tool_use" if choice.tool_calls else None)
    told = [choice.extra.get(name) for name in MATCHED_STOP]
    matched = None if reason else next((stop for stop in request.get("stop", ()) if stop in told), None)
    return {"stop_reason": reason or ("stop_sequence" if matched else "end_turn"), "stop_sequence": matched}


def usage_of(answer: Answer, request: Json) -> Json:
    """Estimated where the backend gave no count: clients decide by it when to compact."""
    prompt = answer.tokens("prompt_tokens") or ceil(prompt_size(request))
    output = answer.tokens("completion_tokens") or ceil(_output_size(answer.choices[0]))
    return usage(prompt - answer.cached_tokens, answer.cached_tokens, output)


def usage(fresh: int = 0, cached: int = 0, output: int = 0) -> Json:
    cache = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": cached}
    return {"input_tokens": fresh, **cache, "output_tokens": output}


def _output_size(choice: Choice) -> float:
    calls = [call["function"] for call in choice.tool_calls]
    return text_tokens(choice.reasoning) + text_tokens(choice.text) + value_tokens(calls)
