"""No code or wording was recognised, so the status or a generic type decides. These verdicts alone are vague."""

from classifier import words as w
from classifier.evidence import Test, both, coded, either, mentions, names, status
from classifier.rules.rule import CONSTRUCTED, Example, Rule
from classifier.verdict import Cause, Reason


def _status_from(lowest: int) -> Test:
    return lambda evidence: (evidence.status or 0) >= lowest


RULES = (
    Rule(
        "status-auth",
        Reason.AUTH,
        why="A 401, 403 or 407 refuses the caller.",
        holds=status(401, 403, 407),
        catches=Example(403, "Not for you", CONSTRUCTED),
        near_miss=Example(
            400,
            "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing to upgrade "
            "or purchase credits.",
            "reported: https://github.com/anthropics/claude-code/issues/4684",
        ),
        vague=True,
    ),
    Rule(
        "status-no-model",
        Reason.MODEL_NOT_FOUND,
        why="A 404 or 410 that mentions a model means that the model is gone.",
        holds=both(status(404, 410), mentions(f"{w.MODEL}|no endpoints")),
        catches=Example(410, "That model is gone", CONSTRUCTED),
        near_miss=Example(
            404,
            "Response state not found for previous_response_id. It may have been deleted, evicted, or lost after "
            "restart.",
            "captured: oMLX 0.4.5.dev1 (c9dc68d) on the MLX CPU backend",
        ),
        vague=True,
    ),
    Rule(
        "status-no-route",
        Reason.UNSUPPORTED,
        why="Any other 404, a 405 or a 415 means that the server lacks what was asked for.",
        holds=status(404, 405, 415),
        catches=Example(
            404,
            "Response state not found for previous_response_id. It may have been deleted, evicted, or lost after "
            "restart.",
            "captured: oMLX 0.4.5.dev1 (c9dc68d) on the MLX CPU backend",
        ),
        near_miss=Example(404, "list index out of range", CONSTRUCTED),
        vague=True,
    ),
    Rule(
        "status-timeout",
        Reason.TIMEOUT,
        why="A 408, 504, 522 or 524 is a timeout on the way.",
        holds=status(408, 504, 522, 524),
        catches=Example(524, "", CONSTRUCTED),
        near_miss=Example(500, "proxy error: Failed to read connection", "captured: llama-server b9222"),
        vague=True,
    ),
    Rule(
        "status-too-large",
        Reason.PAYLOAD_TOO_LARGE,
        why="A 413 or 431 caps bytes, not tokens.",
        holds=status(413, 431),
        catches=Example(413, "", CONSTRUCTED),
        near_miss=Example(
            413,
            "Request body too large for gpt-4o model. Max size: 8000 tokens.",
            "reported: https://github.com/eslint/tsc-meetings/pull/593",
            code="tokens_limit_reached",
        ),
        vague=True,
    ),
    Rule(
        "status-rate",
        Reason.RATE_LIMIT,
        why="A 429 asks for a wait.",
        holds=status(429),
        catches=Example(429, "Slow down", CONSTRUCTED),
        near_miss=Example(
            429,
            "Your account org-xxxx <ak-xxxx> is suspended due to insufficient balance, please recharge your "
            "account or check your plan and billing details",
            "reported: https://github.com/anomalyco/opencode/issues/25458",
        ),
        vague=True,
    ),
    Rule(
        "status-busy",
        Reason.OVERLOADED,
        Cause.BUSY,
        why="A 423, 425, 498, 503 or 529, or the type `unavailable`, is a passing refusal.",
        holds=either(status(423, 425, 498, 503, 529), coded("unavailable")),
        catches=Example(503, "Service Unavailable", CONSTRUCTED),
        near_miss=Example(
            503,
            "Process can not ProxyRequest, state is failed",
            "reported: https://github.com/mostlygeek/llama-swap/issues/92",
        ),
        vague=True,
    ),
    Rule(
        "status-5xx",
        Reason.SERVER_ERROR,
        why="Any other 5xx, or a 424, is the server's fault.",
        holds=either(_status_from(500), status(424)),
        catches=Example(500, "Internal server error", "source: jundot/omlx@c9dc68d:omlx/server.py"),
        near_miss=Example(500, "tools param requires --jinja flag", "captured: llama-server b9222"),
        vague=True,
    ),
    Rule(
        "status-unexplained",
        Reason.SERVER_ERROR,
        why="An engine says why it refuses a request, so a 400 with no words came from its connection or its plumbing.",
        holds=both(status(400), lambda evidence: not evidence.text.strip() and evidence.codes in ("", "400")),
        catches=Example(400, "", "reported: https://github.com/NousResearch/hermes-agent/pull/82809"),
        near_miss=Example(400, "'messages' is required", "captured: llama-server b9222"),
        vague=True,
    ),
    Rule(
        "status-4xx",
        Reason.FORMAT_ERROR,
        why="Any other 4xx blames the request.",
        holds=_status_from(400),
        catches=Example(400, "'messages' is required", "captured: llama-server b9222"),
        near_miss=Example(
            400, "Model is unloaded.", "reported: https://github.com/lmstudio-ai/lmstudio-bug-tracker/issues/1492"
        ),
        vague=True,
    ),
    Rule(
        "type-request",
        Reason.FORMAT_ERROR,
        why="With no status, a type such as `invalid_request_error` blames the request.",
        holds=names("invalid (?:request|argument)|bad request|validation"),
        catches=Example(None, "Refused.", CONSTRUCTED, code="invalid_request_error"),
        near_miss=Example(None, "Model unloaded.", CONSTRUCTED, code="invalid_request_error"),
        vague=True,
    ),
    Rule(
        "type-server",
        Reason.SERVER_ERROR,
        why="With no status, a type such as `server_error` blames the server.",
        holds=names("(?:server|api|internal|proxy) error|internal"),
        catches=Example(None, "proxy error: Failed to read connection", "captured: llama-server b9222"),
        near_miss=Example(
            None, "Scheduler waiting queue full: 32 >= 32", "captured: oMLX 0.4.5.dev1 (c9dc68d) on the MLX CPU backend"
        ),
        vague=True,
    ),
    Rule(
        "unrecognised",
        Reason.UNKNOWN,
        why="Nothing is known, so another try is allowed.",
        holds=lambda _: True,
        catches=Example(None, "Something went wrong", CONSTRUCTED),
        near_miss=Example(
            None, "Compute error.", "source: ggml-org/llama.cpp@f5e6915c2:tools/server/server-context.cpp"
        ),
        vague=True,
    ),
)
