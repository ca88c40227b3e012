"""The client's last error, worded so that no client misreads it.

Agents search an error for phrases: "context length" makes them shorten the conversation, and "limit exceeded" or
"quota" makes them think of billing. So only an overflow speaks of the context, and no message quotes a backend
unless the request itself is at fault.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace

import msgspec

from app.policy.verdicts import ALL_DRAINING, KEY_WITHDRAWN
from app.recovery.runner import GaveUp
from classifier import Cause, Fault, Reason, Verdict
from engines.chat.json import Json, is_too_deep, json_object, without_none

DEFAULT_WAIT = 15
MAX_WAIT = 60
INVALID = "invalid_request_error"
OVERFLOW_CODE = "context_length_exceeded"
SEE_LOG = "The failwise log has the details."
KEEP = "The conversation is not the cause; keep it unchanged and retry later."

OVERLOADS = {
    Cause.MEMORY_CEILING: "the inference host is short of memory",
    Cause.MODEL_LOADING: "the inference host is still loading the model",
}
FLAWS = {
    Cause.LOOP: "the model kept repeating itself",
    Cause.GARBAGE: "the inference host gave garbage for an answer",
    Cause.BAD_CALL: "the model wrote a tool call that cannot be run",
    Cause.BAD_JSON: "the model did not write the JSON that was asked for",
}
WORDINGS = {
    Reason.PAYLOAD_TOO_LARGE: (413, INVALID, "The body has more bytes than the inference host accepts."),
    Reason.RATE_LIMIT: (429, "rate_limit_error", "Rate limit reached at the inference host."),
    Reason.BILLING: (402, "billing_error", "Payment required: the backend's account has a billing problem."),
    Reason.AUTH: (502, "server_error", "The inference host refused failwise's key for it. Your own key is fine."),
    Reason.MODEL_NOT_FOUND: (404, INVALID, "The inference host does not have this model."),
    Reason.SERVER_ERROR: (502, "server_error", "Server error: the inference host failed."),
    Reason.CONNECTION: (502, "server_error", "Connection error: the inference host is off, or broke off."),
    Reason.UNKNOWN: (502, "server_error", "Server error: the inference host failed in a way that it did not explain."),
    Reason.TIMEOUT: (504, "timeout_error", "The inference host timed out."),
}


class ClientGone(Exception):
    """The client hung up, or was cut off for not reading."""


@dataclass(slots=True)
class ApiError(Exception):
    status: int
    message: str
    code: str
    kind: str = INVALID
    _: KW_ONLY
    param: str | None = None
    retry_after: int | None = None
    original: Json | None = None  # a backend's own error, to be passed on as it came
    counts: Json = field(default_factory=dict)  # of an overflow, under llama-server's names
    extra_headers: Mapping[str, str] = field(default_factory=dict)

    def naming(self, request_id: str) -> "ApiError":
        """Agents show an error's message and none of its headers."""
        ending = f" Request id: {request_id}"
        original = self.original
        told = (self.original or {}).get("error")
        if original and isinstance(told, dict) and isinstance(told.get("message"), str):
            original = {**original, "error": {**told, "message": told["message"] + ending}}
        return replace(self, message=self.message + ending, original=original)

    def headers(self) -> dict[str, str]:
        wait = {"retry-after": str(self.retry_after)} if self.retry_after else {}
        return {"x-failwise-reason": self.code, **wait, **self.extra_headers}

    def openai_body(self) -> Json:
        error = {"message": self.message, "type": self.kind, "param": self.param, "code": self.code}
        return self.original or {"error": {**error, "status_code": self.status, **self.counts}}


def bad_request(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, message, "invalid_request", param=param)


def overloaded(why: str, wait: float | None = None) -> ApiError:
    return ApiError(
        503, f"Server overloaded: {why}. {KEEP}", "overloaded", "overloaded_error", retry_after=_seconds(wait)
    )


def final_error(failed: GaveUp) -> ApiError:
    verdict = failed.verdict
    mask = failed.mask
    match verdict.reason:
        case Reason.OVERLOADED if verdict.fault is Fault.NO_SOCKETS:
            return overloaded("failwise has too many connections open")
        case Reason.OVERLOADED if verdict.fault is Fault.CAP_RESERVED:
            return overloaded("other requests hold the rest of the daily cap of this model's paid host")
        case Reason.OVERLOADED if verdict is ALL_DRAINING:
            return overloaded("every host of this model is being drained")
        case Reason.AUTH if verdict is KEY_WITHDRAWN:
            message = "While the request waited, its API key was removed or lost the right to this model."
            return ApiError(403, message, "key_withdrawn", "permission_error")
        case Reason.BILLING if verdict.fault is Fault.CAPPED:  # clients take a 402 to be for ever
            return overloaded("the daily cap of this model's paid host does not allow this request, or cannot be read")
        case Reason.OVERLOADED:
            why = OVERLOADS.get(verdict.cause or Cause.BUSY, "the inference host is busy")
            return overloaded(why, verdict.wait)
        case Reason.CONTEXT_OVERFLOW:
            return _output_budget(verdict) if verdict.cause else _overflow(verdict)
        case Reason.FORMAT_ERROR | Reason.UNSUPPORTED:
            return ApiError(400, mask.keys(verdict.message) or "The inference host refused it.", verdict.reason)
        case Reason.CONTENT_POLICY:
            return _as_it_came(failed)
    status, kind, message = WORDINGS[verdict.reason]
    if verdict.cause in FLAWS:
        message = f"Server error: {FLAWS[verdict.cause]}."
    wait = _seconds(verdict.wait) if verdict.reason is Reason.RATE_LIMIT or verdict.wait else None
    return ApiError(status, f"{message} {SEE_LOG}", verdict.reason, kind, retry_after=wait)


def _seconds(wait: float | None) -> int:
    return math.ceil(min(MAX_WAIT, wait)) if wait else DEFAULT_WAIT


def _overflow(verdict: Verdict) -> ApiError:
    figures = " for this model's context window."
    if window := verdict.window:
        counts = f": {max(verdict.prompt_tokens, window)} tokens > {window} maximum" if verdict.prompt_tokens else ""
        figures = f"{counts}. This model's maximum context length is {window} tokens."
    message = f"prompt is too long{figures} Please reduce the length of the messages."
    told = without_none({"n_prompt_tokens": verdict.prompt_tokens, "n_ctx": window})
    return ApiError(400, message, OVERFLOW_CODE, param="messages", counts=told)


def _output_budget(verdict: Verdict) -> ApiError:
    most = f" It allows {verdict.output_limit}." if verdict.output_limit else ""
    message = f"max_tokens is more than the inference host allows for this answer.{most}"
    return ApiError(400, message, "output_budget", param="max_tokens")


def _as_it_came(failed: GaveUp) -> ApiError:
    assert failed.failure
    status = failed.failure.status or 0
    body = failed.failure.body
    mask = failed.mask
    original = json_object(body)
    # Encoded afresh, so that no escape in its JSON can hide a key.
    masked = "" if is_too_deep(original) else mask.keys(msgspec.json.encode(original).decode())
    original = json_object(masked)
    error = ApiError(status if status >= 400 else 400, mask.keys(failed.verdict.message), failed.verdict.reason)
    error.original = original if original.get("error") else None
    return error
