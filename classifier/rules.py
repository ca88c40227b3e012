"""The rules, in order. The first that holds decides."""

from dataclasses import dataclass

from classifier import words as w
from classifier.evidence import Evidence, Test, both, coded, either, mentions, names, never, says, status
from classifier.verdict import Cause, Reason


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    reason: Reason
    cause: Cause | None
    holds: Test
    vague: bool = False


def _prompt_fills_window(evidence: Evidence) -> bool:
    prompt, window = evidence.tokens.prompt, evidence.tokens.window
    return prompt is not None and window is not None and prompt >= window


def _only_output_overflows(evidence: Evidence) -> bool:
    counts = evidence.tokens
    if counts.window is None:
        return False
    if counts.prompt is None:
        return (counts.requested or 0) > counts.window
    return counts.prompt < counts.window < counts.prompt + (counts.requested or 0)


def _prompt_clearly_fits(evidence: Evidence) -> bool:
    """With a margin, as some engines keep part of the window for themselves."""
    prompt, window = evidence.tokens.prompt, evidence.tokens.window
    return prompt is not None and window is not None and prompt < 0.75 * window


def _status_from(lowest: int) -> Test:
    return lambda evidence: (evidence.status or 0) >= lowest


_SHORT = f"{w.EXCEEDS}|{w.LACKS}"
_OVERFLOW_CODE = coded(
    r"context (?:length|window|size) exceeded|exceed context|context overflow|(?:prompt|input) too long|tokens limit"
    r"|max prompt tokens"
)
_OTHER_LIMITS = f"{w.TIMED_OUT}|{w.OTHER_LIMITS}"
_OVERFLOW_WORDS = either(
    says(w.CONTEXT, _SHORT, unless=_OTHER_LIMITS),
    both(says(w.EXCEEDS, unless=_OTHER_LIMITS), says(r"(?:max|limit).{0,12}\d tokens")),
    says(w.TOKENS, w.EXCEEDS, unless=_OTHER_LIMITS),
    says(
        w.PROMPT,
        r"too long|过长|太长|超长|過長|長すぎ|너무 [길깁]|zu lang|trop long|demasiado larg|muito long|длин",
        unless=f"{_OTHER_LIMITS}|string",
    ),
    says(w.PROMPT, r"length|长度|長さ|길이|länge|longueur|longitud", w.EXCEEDS, unless=f"{_OTHER_LIMITS}|string"),
    says(r"max(?:imum)? (?:context|prompt|input|sequence) (?:length|window|size) (?:is|of)|range of input length"),
)
_ABOUT_TOKENS = mentions(f"{w.TOKENS}|{w.CONTEXT}")
_ABOUT_BYTES = both(says(w.BODY, w.EXCEEDS), never(_ABOUT_TOKENS))
_ALLOWANCE_USED = says(r"quota|usage limit|(?:daily|weekly|monthly) (?:\w{1,8} )?limit|配额|квот", _SHORT)
_WAIT_NAMED = either(mentions(r"(?:retry|try again) (?:in|after) \d"), coded("resource exhausted"))


def _memory(name: str, holds: Test) -> Rule:
    return Rule(name, Reason.OVERLOADED, Cause.MEMORY_CEILING, holds)


MEMORY = (
    _memory("memory-code", coded(rf"memory(?! access)|\bvram|kv cache|{w.ALLOCATION_FAILED}")),
    _memory("memory-short", says(w.MEMORY, f"{_SHORT}|{w.STRAINED}", unless=w.NOT_A_SHORTAGE)),
    _memory("hardware-too-small", says(w.HARDWARE, r"too (?:large|big|long) for|(?:not|n't) fit|can (?:hold|fit)")),
    _memory("allocation-failed", says(w.ALLOCATION_FAILED)),
    _memory(
        "memory-sizes",
        either(
            says(
                w.SIZE,
                r"requir|\bneed|peak|ceiling|usage|available|\bfree\b|headroom|prefill|weights|gpu|metal|projected|需要",
                unless=rf"{w.DISK}|\bbody|payload|upload|\bfile|image|attachment",
            ),
            says(r"\d bytes", r"prefill|peak|ceiling|\bkv\b|weights"),
            lambda evidence: "estimated_bytes" in evidence.fields and "limit_bytes" in evidence.fields,
        ),
    ),
    _memory(
        "kv-pool-full",
        both(
            # llama-server words a full shared pool like an overflow, but with no counts and no code.
            either(
                says(w.KV_POOL, rf"{_SHORT}|free space|slot|only \d|preempt|to create"),
                says("context size has been exceeded"),
            ),
            never(_OVERFLOW_CODE, _prompt_fills_window),
        ),
    ),
    _memory(
        "memory-advice",
        both(
            mentions(
                r"free (?:up )?(?:\w{1,8} )?(?:memory|v?ram)|memory guard|close other app|process memory|释放[内显]存"
            ),
            never(_OVERFLOW_CODE, _prompt_fills_window),
        ),
    ),
)

ACCOUNT = (
    Rule(
        "billing-code", Reason.BILLING, None, either(status(402), coded(f"{w.UNPAID}|credit|balance|budget exceeded"))
    ),
    Rule("rate-per-time", Reason.RATE_LIMIT, None, says(w.PER_TIME)),
    Rule(
        "out-of-money",
        Reason.BILLING,
        None,
        either(
            mentions(w.UNPAID),
            says(w.MONEY, f"{_SHORT}|inactive|not (?:active|enabled)|expired"),
            says("budget", _SHORT, unless=f"{w.TOKENS}|{w.CONTEXT}|{w.PROMPT}|{w.OUTPUT}|retry|time"),
            # An allowance that no short wait restores.
            both(
                _ALLOWANCE_USED,
                either(status(400, 401, 403), mentions("monthly|specified|free (?:tier|trial)")),
                never(_WAIT_NAMED),
            ),
            both(mentions("plan and billing|请充值|recharge|top up"), never(_WAIT_NAMED)),
        ),
    ),
    Rule("rate-limited", Reason.RATE_LIMIT, None, either(names(w.RATE_LIMITED), mentions("too many tokens, please"))),
    Rule("quota-used", Reason.RATE_LIMIT, None, either(_ALLOWANCE_USED, coded("resource exhausted"))),
    Rule("content-policy", Reason.CONTENT_POLICY, None, names(w.POLICY)),
)

# A 429 or a 401 that speaks of tokens means another kind of token.
_MAY_OVERFLOW = never(status(401, 429), _ABOUT_BYTES)


def _overflow(name: str, cause: Cause | None, *tests: Test) -> Rule:
    return Rule(name, Reason.CONTEXT_OVERFLOW, cause, both(*tests, _MAY_OVERFLOW))


OVERFLOW = (
    Rule("output-cut-short", Reason.FORMAT_ERROR, None, says(w.OUTPUT, "could not finish|truncated|cut off")),
    Rule("batch-too-small", Reason.UNSUPPORTED, None, both(mentions("physical batch|ubatch"), says(w.EXCEEDS))),
    _overflow("output-counts", Cause.OUTPUT_BUDGET, _only_output_overflows, _ABOUT_TOKENS),
    _overflow(
        "prompt-counts", None, _prompt_fills_window, either(_OVERFLOW_CODE, _ABOUT_TOKENS), never(says(w.OTHER_LIMITS))
    ),
    _overflow("prompt-fits", Cause.OUTPUT_BUDGET, _prompt_clearly_fits, _OVERFLOW_WORDS),
    # vLLM subtracts the prompt from the window, and then complains about the result.
    _overflow(
        "no-room-left",
        None,
        either(
            mentions(r"max tokens must be at least 1, got -\d"),
            says("leaves no|context shift(?:ing)? is (?:disabled|off)"),
        ),
    ),
    _overflow(
        "output-too-large",
        Cause.OUTPUT_BUDGET,
        says(
            w.OUTPUT,
            rf"{w.EXCEEDS}|range|at most|between|范围|maximum value",
            unless=r"(?:must|should) be greater|budget tokens|tokens in request|exceeds? (?:the )?max tokens",
        ),
    ),
    _overflow("overflow-code", None, _OVERFLOW_CODE),
    _overflow("overflow-words", None, either(_OVERFLOW_WORDS, mentions("reduce the length of the messages"))),
    Rule(
        "too-many-bytes",
        Reason.PAYLOAD_TOO_LARGE,
        None,
        either(
            names(r"(?:request|payload|entity|content|body) (?:is )?too (?:large|big)"),
            says(
                w.BODY,
                w.EXCEEDS,
                r"size|large|big|bytes|\d ?[kmg]i?b|[^\x00-\x7f§]",
                unless=f"pixel|dimension|{w.DISK}",
            ),
        ),
    ),
)

REQUEST = (
    Rule("bad-key", Reason.AUTH, None, either(names(w.BAD_KEY), says(w.KEY, w.WRONG), coded("api key"))),
    Rule("role-order", Reason.FORMAT_ERROR, Cause.ROLE_ORDER, says(w.ROLE_ORDER)),
    Rule("malformed", Reason.FORMAT_ERROR, None, both(says(w.UNPARSED), never(says(w.CRASHED), status(502)))),
    Rule("model-loading", Reason.OVERLOADED, Cause.MODEL_LOADING, both(names(w.LOADING), never(says("fail|error l")))),
    Rule("timed-out", Reason.TIMEOUT, None, both(names(w.TIMED_OUT), never(status(400, 422, 429), says(w.QUEUE)))),
    Rule("crashed", Reason.SERVER_ERROR, None, both(says(w.CRASHED), never(status(404), says(w.UNSUPPORTED)))),
    Rule(
        "no-such-model",
        Reason.MODEL_NOT_FOUND,
        None,
        either(
            coded("(?:model|deployment) not (?:found|exist)|(?:invalid|unknown) model"),
            says(w.MODEL, w.ABSENT, unless="vision|mmproj|parameter|attribute"),
        ),
    ),
    Rule(
        "unsupported", Reason.UNSUPPORTED, None, either(names(w.UNSUPPORTED), says(w.MODALITY, w.LEFT_OUT), status(501))
    ),
    Rule("template-refused", Reason.FORMAT_ERROR, None, either(says(w.TEMPLATE), coded("field validation"))),
    Rule("busy", Reason.OVERLOADED, Cause.BUSY, either(names(w.BUSY), says(w.QUEUE, f"{_SHORT}|{w.TIMED_OUT}"))),
    Rule("upstream-gone", Reason.CONNECTION, None, says(w.DISCONNECTED)),
)


def _vague(name: str, reason: Reason, holds: Test, cause: Cause | None = None) -> Rule:
    return Rule(name, reason, cause, holds, vague=True)


LAST_RESORT = (
    _vague("status-auth", Reason.AUTH, status(401, 403, 407)),
    _vague("status-no-model", Reason.MODEL_NOT_FOUND, both(status(404, 410), mentions(f"{w.MODEL}|no endpoints"))),
    _vague("status-no-route", Reason.UNSUPPORTED, status(404, 405, 415)),
    _vague("status-timeout", Reason.TIMEOUT, status(408, 504, 522, 524)),
    _vague("status-too-large", Reason.PAYLOAD_TOO_LARGE, status(413, 431)),
    _vague("status-rate", Reason.RATE_LIMIT, status(429)),
    _vague("status-busy", Reason.OVERLOADED, either(status(423, 425, 498, 503, 529), coded("unavailable")), Cause.BUSY),
    _vague("status-5xx", Reason.SERVER_ERROR, either(_status_from(500), status(424))),
    _vague("status-4xx", Reason.FORMAT_ERROR, _status_from(400)),
    _vague("type-request", Reason.FORMAT_ERROR, names("invalid (?:request|argument)|bad request|validation")),
    _vague("type-server", Reason.SERVER_ERROR, names("(?:server|api|internal|proxy) error|internal")),
    _vague("unrecognised", Reason.UNKNOWN, lambda _: True),
)

RULES = (*MEMORY, *ACCOUNT, *OVERFLOW, *REQUEST, *LAST_RESORT)
