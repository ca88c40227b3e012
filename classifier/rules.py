"""The rules, in order. The first that holds decides."""

from dataclasses import dataclass

from classifier import overflow, quantities
from classifier import words as w
from classifier.evidence import Test, both, coded, either, mentions, names, never, says, status
from classifier.verdict import Cause, Reason


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    reason: Reason
    cause: Cause | None
    holds: Test
    vague: bool = False


def _status_from(lowest: int) -> Test:
    return lambda evidence: (evidence.status or 0) >= lowest


_SHORT = f"{w.EXCEEDS}|{w.LACKS}"
_ALLOWANCE_USED = says(w.ALLOWANCE, _SHORT)
_NOT_MEMORY_SIZES = (
    rf"{w.DISK}|\bbody|payload|upload|\bfile|image|attachment|request size"
    r"|warming up|is (?:still |currently )?loading"
)
_WAIT_NAMED = either(mentions(w.WAIT), coded("resource exhausted"))


def _memory(name: str, holds: Test) -> Rule:
    return Rule(name, Reason.OVERLOADED, Cause.MEMORY_CEILING, holds)


MEMORY = (
    _memory(
        "memory-code",
        coded(rf"memory(?! access)|\bvram|\bkv\b|watermark|headroom|prefill (?:capacity|limit)|{w.ALLOCATION_FAILED}"),
    ),
    _memory("memory-short", says(w.MEMORY, f"{_SHORT}|{w.STRAINED}", unless=w.NOT_A_SHORTAGE)),
    _memory(
        "hardware-too-small",
        either(
            says(w.HARDWARE, r"too (?:large|big|long) for|(?:not|n't) fit|can (?:hold|fit|spare)|room for"),
            says(w.HARDWARE, w.FAILED, r"(?:full|whole|entire) model|all (?:\w{1,5} )?layers"),
        ),
    ),
    _memory(
        "allocation-failed", either(says(w.ALLOCATION_FAILED), says(w.ALLOCATE, w.FAILED, "buffer|gpu|cache|tensor"))
    ),
    _memory(
        "memory-sizes",
        either(
            says(
                w.SIZE,
                r"requir|\bneed|peak|ceiling|usage|available|\bfree\b|headroom|prefill|weights|gpu|metal|projected|buffer|需要",
                unless=_NOT_MEMORY_SIZES,
            ),
            # In any language: no request is gigabytes long.
            both(says(w.GIGABYTES, unless=_NOT_MEMORY_SIZES), never(overflow.FIRM, status(413))),
            says(r"\d bytes", r"prefill|peak|ceiling|\bkv\b|weights|\bneeds \d", unless=_NOT_MEMORY_SIZES),
            both(lambda evidence: all(quantities.byte_fields(evidence.fields)), never(says(w.BODY))),
        ),
    ),
    _memory(
        "kv-pool-full",
        both(
            # llama-server words a full shared pool like an overflow, but with no counts and no code.
            either(
                says(w.KV_POOL, rf"{_SHORT}|free space|slot|only \d|preempt|to create|enough"),
                says("context size has been exceeded"),
            ),
            never(overflow.PROVEN),
        ),
    ),
    _memory(
        "memory-advice",
        both(
            mentions(
                r"free (?:up )?(?:\w{1,8} )?(?:memory|v?ram)|memory guard|close other app|process memory|释放[内显]存"
            ),
            never(overflow.PROVEN),
        ),
    ),
    _memory(
        "memory-hinted",
        both(
            either(overflow.WEAK, mentions(w.SMALLER_CONTEXT)),
            either(says(w.MEMORY, unless=w.NOT_A_SHORTAGE), says(w.MEMORY_HINT, unless=w.OTHER_LIMITS)),
            never(overflow.FIRM, says(f"{w.PER_TIME}|{w.TIMED_OUT}|{w.UNSUPPORTED}")),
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
            says(r"[$€£¥] ?\d|\d ?(?:usd|eur)\b", "limit|budget|quota|remaining", unless=w.ILL_FORMED),
            says(w.MONEY, f"{_SHORT}|inactive|not (?:active|enabled)|expired"),
            says("budget", _SHORT, unless=f"{w.TOKENS}|{w.CONTEXT}|{w.PROMPT}|{w.OUTPUT}|retry|time"),
            # An allowance that no short wait restores.
            both(
                _ALLOWANCE_USED,
                either(status(400, 401, 403), mentions("monthly|this month|specified|free (?:tier|trial)")),
                never(_WAIT_NAMED),
            ),
            both(says(r"your plan|free (?:tier|trial)", w.EXCEEDS), never(_WAIT_NAMED, overflow.FIRM, status(429))),
            both(mentions("plan and billing|请充值|recharge|top up"), never(_WAIT_NAMED)),
        ),
    ),
    Rule("rate-limited", Reason.RATE_LIMIT, None, either(names(w.RATE_LIMITED), mentions("too many tokens, please"))),
    Rule("quota-used", Reason.RATE_LIMIT, None, either(_ALLOWANCE_USED, coded("resource exhausted"))),
    Rule("tokens-later", Reason.RATE_LIMIT, None, both(overflow.WEAK, mentions(w.WAIT))),
    Rule("room-later", Reason.OVERLOADED, Cause.BUSY, both(overflow.WEAK, mentions(w.FOR_NOW), never(status(429)))),
    Rule("content-policy", Reason.CONTENT_POLICY, None, names(w.POLICY)),
)


def _overflow(name: str, cause: Cause | None, *tests: Test) -> Rule:
    return Rule(name, Reason.CONTEXT_OVERFLOW, cause, both(*tests, overflow.POSSIBLE))


OVERFLOW = (
    Rule("output-cut-short", Reason.FORMAT_ERROR, None, says(w.OUTPUT, "could not finish|truncated|cut off")),
    Rule("batch-too-small", Reason.UNSUPPORTED, None, both(mentions("physical batch|ubatch"), says(w.EXCEEDS))),
    _overflow("output-counts", Cause.OUTPUT_BUDGET, overflow.only_output_overflows, overflow.ABOUT_TOKENS),
    _overflow("prompt-counts", None, overflow.COUNTED),
    _overflow("prompt-fits", Cause.OUTPUT_BUDGET, overflow.prompt_clearly_fits, overflow.WORDED),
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
            rf"{w.EXCEEDS}|range|at most|between|\[\d, ?\d|范围|maximum value",
            unless=rf"{w.SETTING}|(?:must|should) be greater|budget tokens|tokens in request"
            r"|exceeds? (?:the )?max tokens",
        ),
    ),
    _overflow("overflow-code", None, overflow.CODED),
    _overflow("overflow-words", None, overflow.WORDED),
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
                unless=f"pixel|dimension|schema|grammar|{w.DISK}|{w.REPLY}",
            ),
            # A cap of a million characters guards the transport. A small one is a field's format.
            both(says("string", w.EXCEEDS), says(r"max(?:imum)? length (?:of )?\d{7}")),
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
            says(f"{w.MODEL}|alias|preset", w.ABSENT, unless="vision|mmproj|parameter|attribute"),
        ),
    ),
    Rule(
        "unsupported", Reason.UNSUPPORTED, None, either(names(w.UNSUPPORTED), says(w.MODALITY, w.LEFT_OUT), status(501))
    ),
    Rule("template-refused", Reason.FORMAT_ERROR, None, either(says(w.TEMPLATE), coded("field validation"))),
    Rule("busy", Reason.OVERLOADED, Cause.BUSY, either(names(w.BUSY), says(w.QUEUE, f"{_SHORT}|{w.TIMED_OUT}"))),
    Rule("upstream-gone", Reason.CONNECTION, None, says(w.DISCONNECTED)),
    # Engines answer 500 to whatever their request parser throws.
    Rule(
        "field-refused",
        Reason.FORMAT_ERROR,
        None,
        both(says(w.REQUEST_PART, w.ILL_FORMED, unless=w.ENGINE_PART), status(None, 500)),
    ),
    # There are more ways to say "not enough" than any list holds, and an error seldom names memory otherwise.
    _memory("memory-named", says(w.MEMORY, unless=f"{w.NOT_A_SHORTAGE}|{w.ILL_FORMED}")),
    Rule(
        "come-back-later",
        Reason.OVERLOADED,
        Cause.BUSY,
        both(mentions(w.FOR_NOW), status(400, 409), never(says(w.ILL_FORMED))),
    ),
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
