"""Money, rates and policy. These come before sizes, because their limits are counted in tokens too."""

from classifier import overflow
from classifier import words as w
from classifier.evidence import both, coded, either, mentions, names, never, says, status
from classifier.rules.rule import CONSTRUCTED, Example, Rule
from classifier.verdict import Cause, Reason

_ALLOWANCE_USED = says(w.ALLOWANCE, w.SHORT)
_WAIT_NAMED = either(mentions(w.WAIT), coded("resource exhausted"))


RULES = (
    Rule(
        "billing-code",
        Reason.BILLING,
        why="A 402, or a code about credit, needs a payment and not a wait.",
        holds=either(status(402), coded(f"{w.UNPAID}|credit|balance|budget exceeded")),
        catches=Example(
            402,
            "Insufficient credits. Add more using https://openrouter.ai/settings/credits",
            "reported: https://github.com/BerriAI/litellm/issues/37592",
        ),
        near_miss=Example(
            429,
            "Resource has been exhausted (e.g. check quota).",
            "reported: https://github.com/lbjlaq/Antigravity-Manager/issues/418",
        ),
    ),
    Rule(
        "rate-per-time",
        Reason.RATE_LIMIT,
        why="A limit on tokens or requests per unit of time passes with time.",
        holds=says(w.PER_TIME),
        catches=Example(
            429,
            "Tokens per minute limit exceeded - too many tokens processed.",
            "reported: https://github.com/continuedev/continue/issues/9800",
        ),
        near_miss=Example(
            400,
            "prompt token count of 93854 exceeds the limit of 90000",
            "reported: https://github.com/jjleng/copilot-more/issues/35",
        ),
    ),
    Rule(
        "out-of-money",
        Reason.BILLING,
        why="No short wait restores credit, a subscription or a spending cap.",
        holds=either(
            mentions(w.UNPAID),
            says(r"[$€£¥] ?\d|\d ?(?:usd|eur)\b", "limit|budget|quota|remaining", unless=w.ILL_FORMED),
            says(w.MONEY, f"{w.SHORT}|inactive|not (?:active|enabled)|expired"),
            says("budget", w.SHORT, unless=f"{w.TOKENS}|{w.CONTEXT}|{w.PROMPT}|{w.OUTPUT}|retry|time"),
            # An allowance that no short wait restores.
            both(
                _ALLOWANCE_USED,
                either(status(400, 401, 403), mentions("monthly|this month|specified|free (?:tier|trial)")),
                never(_WAIT_NAMED),
            ),
            both(says(r"your plan|free (?:tier|trial)", w.EXCEEDS), never(_WAIT_NAMED, overflow.FIRM, status(429))),
            both(mentions("plan and billing|请充值|recharge|top up"), never(_WAIT_NAMED)),
        ),
        catches=Example(
            400,
            "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing to upgrade "
            "or purchase credits.",
            "reported: https://github.com/anthropics/claude-code/issues/4684",
        ),
        near_miss=Example(
            429,
            "You exceeded your current quota, please check your plan and billing details. Please retry in 12.5s.",
            CONSTRUCTED,
        ),
    ),
    Rule(
        "rate-limited",
        Reason.RATE_LIMIT,
        why="A rate limit is named, as a code or in words, under any status.",
        holds=either(names(w.RATE_LIMITED), mentions("too many tokens, please")),
        catches=Example(
            429,
            "当前分组上游负载已饱和，请稍后再试 (request id: 0000)",
            "reported: https://github.com/popjane/free_chatgpt_api/issues/7",
            code="rate_limit_exceeded",
        ),
        near_miss=Example(400, "Too many stop sequences: at most 4", CONSTRUCTED),
    ),
    Rule(
        "quota-used",
        Reason.RATE_LIMIT,
        why="A used quota that nothing ties to money returns with time.",
        holds=either(_ALLOWANCE_USED, coded("resource exhausted")),
        catches=Example(
            429,
            "Resource has been exhausted (e.g. check quota).",
            "reported: https://github.com/lbjlaq/Antigravity-Manager/issues/418",
            code="RESOURCE_EXHAUSTED",
        ),
        near_miss=Example(
            400,
            "You have reached your specified API usage limits. You will regain access on 2026-09-01",
            "reported: https://github.com/BerriAI/litellm/issues/37592",
        ),
    ),
    Rule(
        "tokens-later",
        Reason.RATE_LIMIT,
        why="A weak overflow that names a time to retry is a rate, since waiting shortens no prompt.",
        holds=both(overflow.WEAK, mentions(w.WAIT)),
        catches=Example(500, "Token limit exceeded. Try again in 3s.", CONSTRUCTED),
        near_miss=Example(400, "Validation error: maximum token length exceeded", CONSTRUCTED),
    ),
    Rule(
        "room-later",
        Reason.OVERLOADED,
        Cause.BUSY,
        why="A weak overflow that holds only for now is a busy box.",
        holds=both(overflow.WEAK, mentions(w.FOR_NOW), never(status(429))),
        catches=Example(503, "Too many tokens are being processed, try again later", CONSTRUCTED),
        near_miss=Example(
            400,
            "This request would exceed the model's maximum context. Please try again later or shorten it.",
            CONSTRUCTED,
        ),
    ),
    Rule(
        "content-policy",
        Reason.CONTENT_POLICY,
        why="A filter or moderation refused the content, and no other target should be asked.",
        holds=names(w.POLICY),
        catches=Example(
            400,
            "<400> InternalError.Algo.DataInspectionFailed: Input text data may contain inappropriate content.",
            "reported: https://github.com/CommandCodeAI/command-code/issues/813",
        ),
        near_miss=Example(400, "The field is case sensitive", CONSTRUCTED),
    ),
)
