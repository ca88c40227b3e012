"""A backend's error, from its bytes to the log and the client. An input is `status|retry-after|body`."""

import math
from random import Random

import msgspec

from app.api.dialects.messages import MessagesDialect
from app.api.errors import MAX_WAIT, final_error
from app.core.masking import Mask
from app.recovery.runner import GaveUp
from classifier import Cause, Failure, Reason, Verdict, classify
from fuzz.mutation import Mutator, encoded, words_in

KEY = "our-own-backend-key"
MASK = Mask((KEY,))
REQUEST = {"messages": [{"role": "user", "content": text} for text in ("hello", "想想想 the prompt of 12345678")]}
STATUSES = (b"", b"200", b"400", b"401", b"402", b"403", b"404", b"409", b"413", b"422", b"429", b"500", b"503", b"507")
WAITS = (b"", b"7", b"-1", b"nan", b"1e999", b"9" * 400, b"Wed, 21 Oct 2015 07:28:00 GMT", b"1 Jan 99999 0:0 +9999")
SAYINGS = (
    "Prefill would require ~31.5 GB peak but the memory ceiling is 28.0 GB. Reduce context length.",
    "CUDA out of memory. Tried to allocate 512.00 MiB",
    "This model's maximum context length is 8192 tokens. However, you requested 9,000 tokens "
    "(8000 in the messages, 1000 in the completion).",
    "prompt is too long: 210k tokens > 200000 maximum",
    "max_tokens is too large: 32000. This model supports at most 4096 completion tokens",
    "Rate limit reached on tokens per min (TPM): Limit 6000, Requested 7000. Please try again in 1m2.5s.",
    "Request body of 3000000 bytes exceeds the limit of 1 MB",
    "Conversation roles must alternate user/assistant/user/assistant",
    f"Incorrect API key provided: {KEY}",
    "Invalid value 'the prompt of 12345678' near hello",
    "Loading model",
)
ERRORS = [
    *({"error": {"message": text, "type": "invalid_request_error", "code": None}} for text in SAYINGS),
    {"error": {"type": "exceed_context_size_error", "code": 400, "n_prompt_tokens": 5000, "n_ctx": 4096}},
    {"error": {"code": "prefill_memory_exceeded", "estimated_bytes": 2**35, "limit_bytes": 2**34}},
    {"error": {"code": "content_filter", "message": f"Refused by the content management policy for {KEY}"}},
    {"error": {"code": "insufficient_quota", "details": [{"retryDelay": "30s"}]}},
    {"error": {"message": "Provider error", "metadata": {"raw": encoded({"error": SAYINGS[0]}).decode()}}},
    {"detail": [{"loc": ["body", "messages"], "msg": "Field required", "input": SAYINGS[2]}]},
]
FRAMES = (b"%b", b"event: error\ndata: %b\n\n", b"Error code: 400 - %b", b"<html><h1>&#x26; %b</h1></html>")
SEEDS = [
    *(b"400||" + encoded(error) for error in ERRORS),
    *(b"|7|" + frame % encoded(ERRORS[0]) for frame in FRAMES),
    b"500||upstream said " + repr(ERRORS[2]).encode(),
]
MUTATOR = Mutator(ERRORS, words_in("classifier/*.py"))


def _fields(data: bytes) -> list[bytes]:
    return [b"", b"", *data.split(b"|", 2)][-3:]


def mutate(data: bytes, rng: Random) -> bytes:
    status, wait, body = _fields(data)
    match rng.randrange(10):
        case 0:
            status, wait = rng.choice(STATUSES), rng.choice(WAITS)
        case 1:
            body = rng.choice(FRAMES) % body
        case 2 | 3 | 4 | 5 if body.startswith(b'{"'):
            body = MUTATOR.json(body, rng)
        case _:
            body = MUTATOR.text(body.decode(errors="replace"), rng).encode(errors="backslashreplace")
    return b"|".join((status, wait, body))


def check(data: bytes) -> None:
    status, wait, body = _fields(data)
    failure = Failure(int(status) if status[:3].isdigit() and len(status) == 3 else None, _headers(wait), body)
    verdict = classify(failure)
    if verdict.cause is Cause.MEMORY_CEILING:
        assert verdict.reason is Reason.OVERLOADED and verdict.retryable and not verdict.should_compress
    _check_numbers(verdict)
    assert KEY.encode() not in msgspec.json.encode(MASK.detail(verdict, REQUEST))
    error = final_error(GaveUp(verdict, failure, MASK))
    assert 400 <= error.status < 1000
    assert error.retry_after is None or 1 <= error.retry_after <= MAX_WAIT
    assert KEY.encode() not in msgspec.json.encode([error.openai_body(), MessagesDialect.error_body(error)])


def _headers(wait: bytes) -> dict[str, str]:
    return {"retry-after": wait.decode("latin-1")} if wait else {}


def _check_numbers(verdict: Verdict) -> None:
    tokens = (verdict.prompt_tokens, verdict.window, verdict.output_limit)
    for amount in tokens:
        assert amount is None or (type(amount) is int and 0 <= amount < 2**63)
    for amount in (verdict.needed_bytes, verdict.limit_bytes):
        assert amount is None or (type(amount) is int and 0 <= amount < 2**63)
    assert verdict.reason is Reason.CONTEXT_OVERFLOW or tokens == (None, None, None)
    assert verdict.window != 0
    assert verdict.wait is None or (math.isfinite(verdict.wait) and verdict.wait >= 0)
