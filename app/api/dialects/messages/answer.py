"""An answer, as the parts of an Anthropic message."""

from app.api.dialects.outcome import FILTERED, LENGTH, Conclusion, ToolCall, tokens_of
from app.api.errors import ApiError
from engines.chat.answer import Answer, Choice, new_id
from engines.chat.json import Json

STOP_REASONS = {LENGTH: "max_tokens", FILTERED: "refusal"}
BLOCK_TYPES = {"thinking": "thinking", "text": "text", "refusal": "text"}
MATCHED_STOP = ("stop_reason", "matched_stop")  # where vLLM and SGLang name the stop string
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
    # On this code Claude Code sends the turn again in full, and stops using threads.
    details = {"details": {"error_code": "thread_unsupported_request"}} if error.param == "thread.type" else {}
    return {"type": "error", "error": {"type": kind, "message": error.message, **details}}


def prose_block(kind: str, text: str) -> Json:
    return {"type": kind, kind: text} | ({"signature": ""} if kind == "thinking" else {})


def tool_block(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": new_id("toolu_"), "name": call.name, "input": call.fields}


def stop_of(outcome: Conclusion, choice: Choice, request: Json) -> Json:
    reason = STOP_REASONS[outcome.cut_by] if outcome.cut_by else "tool_use" if outcome.calls else None
    told = [choice.extra.get(name) for name in MATCHED_STOP]
    matched = None if reason else next((stop for stop in request.get("stop", ()) if stop in told), None)
    return {"stop_reason": reason or ("stop_sequence" if matched else "end_turn"), "stop_sequence": matched}


def usage_of(answer: Answer, request: Json) -> Json:
    prompt, output = tokens_of(answer, request)
    return usage(prompt - answer.cached_tokens, answer.cached_tokens, output)


def usage(fresh: int = 0, cached: int = 0, output: int = 0) -> Json:
    cache = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": cached}
    return {"input_tokens": fresh, **cache, "output_tokens": output}
