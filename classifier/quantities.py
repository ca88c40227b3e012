"""The numbers that an error states: tokens, bytes and the time to wait. Text arrives in lower case, without `_`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_OTHER_UNITS = r"[kmgt]i?b\b|k\b|%|bytes|char|m?s\b|sec|minute|hour|pixel|blocks|pages"
_N = rf"(?<![\d.-])(\d{{1,9}})(?!\d|\.\d| ?(?:{_OTHER_UNITS}))"
_IS = r"(?: (?:is|of|only|was|at|to|are|has|count|length|size|limit|tokens?|least|about|around)\b)*+[ :=(~]{1,4}"
_PLUS = r"(?: \+|,| and| plus) "
_PROMPT_SHARE = rf" (?:prompt|input)(?: tokens)?{_PLUS}\d"  # follows the 4000 of "4000 prompt + 500 completion"
_OUTPUT = r"max (?:new |completion |output |gen )?tokens(?: to sample)?|n predict|num predict|maximum tokens you"

# For each quantity, the first pattern that matches wins.
_PROMPT = (
    rf"{_N} (?:tokens? )?(?:in|from|of) (?:the |your )?(?:messages|prompt|input|text input)",
    rf"(?:have|has|contains?|least|passed|given:?|\() ?{_N} (?:inputs?|prompt) tokens",
    rf"{_N} in your prompt",
    rf"{_N}{_PROMPT_SHARE}",
    rf"{_N} \+ \d{{1,9}} ?[>=]",
    rf"(?<!max )(?<!maximum )(?<!allowed )\b"
    rf"(?:prompt|inputs?|n keep|sequence length|current length){_IS}{_N}",
    rf"(?:request|messages?|conversation){_IS}{_N} tokens",
    rf"(?:too long|(?<!tokens is )too large|contains?|keep the first|given){_IS}{_N}",
)
_WINDOW = (
    rf"\d \+ \d{{1,9}}(?: = \d{{1,9}})?\)? ?> ?{_N}",
    rf"(?:context(?: window| size| length| limit)?|n ctx|max (?:seq|model|total|kv) (?:len|tokens|size)){_IS}{_N}"
    rf"(?!{_PROMPT_SHARE})",
    rf"(?:max|maximum)(?: allowed)? (?:prompt|input|model|sequence) (?:length|tokens){_IS}{_N}",
    rf"{_N}[ -](?:tokens? )?(?:maximum|context|limit)",
    rf"(?:<=|(?<!-)>) ?{_N}",
    rf"(?:limit|maximum|max size|only supports|cannot exceed|allows|allowed|allowed length"
    rf"|range of input length should be \[1,){_IS}{_N}",
)
_REQUESTED = (
    rf"{_N} (?:tokens? )?(?:in|for) the (?:completion|output)",
    rf"{_N} (?:(?:output|completion|new) tokens|{_OUTPUT})",
    rf"(?:prompt|input|tokens){_PLUS}{_N} (?:max |for )?(?:completion|output|generat|new|response)",
    rf"\d \+ {_N} ?[>=]",
    rf"(?:{_OUTPUT})(?: is too large)?{_IS}{_N}",
)
_TOTAL = (rf"(?:requested(?: a total)?|resulted in|total){_IS}{_N}(?! output| completion)",)
_OUTPUT_LIMIT = (
    rf"available tokens{_IS}{_N}",
    rf"at most {_N} (?:completion|output)",
    rf"(?:output|completion) (?:tokens? )?(?:limit|maximum){_IS}{_N}",
)
_ANY_LIMIT = (rf"(?:<=|>|equal to|less than|at most|up to|limit|maximum|\[1,|between \d and){_IS}{_N}",)

_SIZE = r"(?<![\d.])(\d{1,15}(?:[.,]\d{1,6})?) ?([kmgt]i?b\b|bytes)"
_NEEDED = (
    rf"(?:requires?|needs?|projected|allocate|usage|actual)[^\d;]{{0,30}}+{_SIZE}",
    rf"{_SIZE}\)? (?:exceeds|does not fit)",
)
_LIMIT = (
    rf"(?:ceiling|limit|\bcap|allowed|max model memory)(?: size| is| of)*+[ :(=~]{{1,3}}{_SIZE}",
    rf"{_SIZE} (?:is |are )?available",
    rf"(?:available|have)[ :(=~]{{1,3}}{_SIZE}",
)
_NEEDED_FIELD = "estimated|need|required|projected|predicted|peak"
_LIMIT_FIELD = "limit|ceiling|available|free|budget"
_BYTES = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}  # the engines write GB for GiB

_WAIT = r"(?:again|retry|retrying|wait|resets?)(?: in| after| for)?:? (?:about )?((?:[\d.]{1,16} ?[a-z]{1,12} ?){1,3})"
_SPAN = r"(\d{1,9}(?:\.\d{1,12})?) ?(ms|milli|s(?:ec|(?![a-z]))|m(?:in|(?![a-z]))|h(?:our|(?![a-z])))"
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hour": 3600}
_DECIMAL = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"


@dataclass(frozen=True, slots=True)
class Tokens:
    prompt: int | None
    window: int | None
    requested: int | None  # output tokens
    output_limit: int | None


def tokens(text: str, fields: Mapping[str, float]) -> Tokens:
    prompt = _field(fields, "n_prompt_tokens") or _first(_PROMPT, text)
    window = _field(fields, "n_ctx") or _first(_WINDOW, text)
    requested = _first(_REQUESTED, text)
    limit = _first(_OUTPUT_LIMIT, text)
    if (total := _first(_TOTAL, text)) and total != window:
        prompt, requested = _shares(total, prompt, requested, text)
    has_window = window is not None and re.search("context|input|prompt|model len|total", text)
    if prompt is None and not has_window and re.search(f"{_OUTPUT}|new tokens", text):
        # Only the output is spoken of, so the limit is the output's.
        return Tokens(None, None, requested, limit or _first(_ANY_LIMIT, text))
    if prompt == window and text.count(str(prompt)) == 1 and "n_ctx" not in fields:
        prompt = None  # one number, read twice
    if prompt is None and window is not None and text.rstrip().endswith(f"limit ({window})") and "token" not in text:
        window = None  # MiniMax ends its messages with an error number
    return Tokens(prompt or None, window or None, requested, limit)


def _shares(total: int, prompt: int | None, requested: int | None, text: str) -> tuple[int | None, int | None]:
    """Split a total into prompt and output. Tools are counted apart in some messages, but belong to the prompt."""
    if requested is None and prompt is not None and total > prompt and not re.search("function|tool|image", text):
        return prompt, total - prompt
    return max(prompt or 0, total - (requested or 0)) or None, requested


def sizes(text: str, fields: Mapping[str, float]) -> tuple[int | None, int | None]:
    """The bytes needed, and the limit."""
    needed, limit = byte_fields(fields)
    return needed or _size(_NEEDED, text), limit or _size(_LIMIT, text)


def byte_fields(fields: Mapping[str, float]) -> tuple[int | None, int | None]:
    """The bytes needed, and the limit, from fields such as `estimated_bytes` and `limit_bytes`."""
    return _bytes_named(fields, _NEEDED_FIELD), _bytes_named(fields, _LIMIT_FIELD)


def _bytes_named(fields: Mapping[str, float], pattern: str) -> int | None:
    return next((_field(fields, name) for name in fields if "bytes" in name and re.search(pattern, name)), None)


def wait(headers: Mapping[str, str], text: str, fields: Mapping[str, float]) -> float | None:
    named = {name.lower(): value.strip() for name, value in headers.items()}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(_DECIMAL, named.get(name, "")):
            return float(named[name]) * unit
    if until := _date(named.get("retry-after", "")):
        # The backend's own clock, where it gave one: a box's time can be far from ours.
        return max(0.0, (until - (_date(named.get("date", "")) or datetime.now(UTC))).total_seconds())
    for name in ("retry_after", "retry_after_seconds", "retrydelay", "estimated_time"):
        if name in fields:
            return fields[name]
    for phrase in re.findall(_WAIT, text):
        if spans := re.findall(_SPAN, phrase):
            return sum(float(amount) * _SECONDS[unit] for amount, unit in spans)
    return None


def _date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text[:64])
    except (ValueError, OverflowError, IndexError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _field(fields: Mapping[str, float], name: str) -> int | None:
    return int(fields.get(name, 0)) or None


def _search(patterns: tuple[str, ...], text: str) -> re.Match[str] | None:
    return next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)


def _first(patterns: tuple[str, ...], text: str) -> int | None:
    found = _search(patterns, text)
    return int(found[1]) if found else None


def _size(patterns: tuple[str, ...], text: str) -> int | None:
    found = _search(patterns, text)
    size = round(float(found[1].replace(",", ".")) * _BYTES[found[2][0]]) if found else None
    return size if size is None or size < 2**63 else None  # beyond that it is no amount, and other programs choke
