"""How strongly an error points to an overflow. Only an overflow loses text, so weak signs yield to any other cause."""

from classifier import words as w
from classifier.evidence import Evidence, both, coded, either, mentions, never, says, status


def prompt_fills_window(evidence: Evidence) -> bool:
    prompt = evidence.tokens.prompt
    window = evidence.tokens.window
    return prompt is not None and window is not None and prompt >= window


def only_output_overflows(evidence: Evidence) -> bool:
    counts = evidence.tokens
    if counts.window is None:
        return False
    if counts.prompt is None:
        return (counts.requested or 0) > counts.window
    return counts.prompt < counts.window < counts.prompt + (counts.requested or 0)


def prompt_clearly_fits(evidence: Evidence) -> bool:
    """With a margin, as some engines keep part of the window for themselves."""
    prompt = evidence.tokens.prompt
    window = evidence.tokens.window
    return prompt is not None and window is not None and prompt < 0.75 * window


_OTHER_LIMITS = f"{w.TIMED_OUT}|{w.OTHER_LIMITS}|{w.SETTING}"
_TWO_COUNTS = r"\d{3}[^\d.]{2}.{0,120}\d{3}|length\D{1,30}\d\d\D{2,60}\d\d"

ABOUT_TOKENS = mentions(f"{w.TOKENS}|{w.CONTEXT}")
CODED = coded(
    r"context (?:\w{1,6} )?(?:exceeded|overflow|too (?:large|long))|exceed context|(?:prompt|input) too long"
    r"|tokens limit|max prompt tokens|too many (?:input|prompt) tokens"
)
PROVEN = either(CODED, prompt_fills_window)
_WINDOW_STATED = says(r"(?:supports only|only supports) \d{1,7}k? (?:tokens of )?context", unless=w.SETTING)
# The window by name, outgrown by the request or by nothing that has a limit of its own.
_WINDOW_EXCEEDED = either(
    _WINDOW_STATED,
    says(w.WINDOW, f"{w.EXCEEDS}|{w.LACKS}", unless=_OTHER_LIMITS),
    says(rf"(?:prompt|input|messages|request)\b.{{0,160}}exceed.{{0,30}}(?:{w.WINDOW})", unless=w.SETTING),
    says(r"max(?:imum)? (?:context|prompt|input|sequence) (?:length|window|size) (?:is|of)|range of input length"),
)
FIRM = either(PROVEN, _WINDOW_EXCEEDED)

_SOMETHING_IS_TOO_LONG = either(
    says(w.CONTEXT, f"{w.EXCEEDS}|{w.LACKS}", unless=_OTHER_LIMITS),
    both(says(w.EXCEEDS, unless=_OTHER_LIMITS), says(r"(?:max|limit).{0,12}\d tokens", unless=_OTHER_LIMITS)),
    says(w.TOKEN_COUNT, w.EXCEEDS, unless=_OTHER_LIMITS),
    says(w.PROMPT, w.TOO_LONG, unless=f"{_OTHER_LIMITS}|string"),
    says(w.PROMPT, w.LENGTH, w.EXCEEDS, unless=f"{_OTHER_LIMITS}|string"),
    # A count set against a limit needs no verb, so this holds in any wording and language.
    says(
        _TWO_COUNTS,
        f"{w.PROMPT}|{w.WINDOW}",
        f"{w.TOKEN_COUNT}|{w.WINDOW}|(?:input|prompt) length|positions",
        w.LIMIT,
        unless=f"{_OTHER_LIMITS}|{w.OUTPUT}|{w.SIZE}|string|tensor|shape",
    ),
    says("(?:input|prompt) length error"),
    mentions(w.FEWER_MESSAGES),
)
# No window is named and no counts are given: it may as well be memory, a rate or a queue.
WEAK = both(_SOMETHING_IS_TOO_LONG, never(FIRM))
# From a failing server, "context" and "tokens" are as often its own parts. The request must be named too.
_BLAMES_REQUEST = either(
    lambda evidence: (evidence.status or 0) < 500,
    says(rf"{w.PROMPT}|(?<!bad )request|too many tokens|token limit|context (?:overflow|exceeded|is full)"),
)
WORDED = either(_WINDOW_EXCEEDED, both(_SOMETHING_IS_TOO_LONG, _BLAMES_REQUEST))
COUNTED = both(prompt_fills_window, either(CODED, _WINDOW_EXCEEDED, both(ABOUT_TOKENS, never(says(_OTHER_LIMITS)))))
# A 429 or a 401 that speaks of tokens means another kind of token. Kimi alone sends its window in a 401.
POSSIBLE = never(
    status(429),
    both(status(401), never(_WINDOW_STATED)),
    both(says(w.BODY, w.EXCEEDS), never(ABOUT_TOKENS)),
)
