"""A backend's words can quote a key, the prompt or the model's output. This takes them out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from app.config import Config
from app.core.stock_words import is_stock
from classifier import Reason, Verdict
from classifier.cutting import CUT, ends_of
from classifier.echo import HIDDEN, without_output
from classifier.literal import leaves

MAX_WORDS = 600  # characters
MAX_SEARCHED = 2**20  # characters at each end of a prompt
ECHO = 12  # characters in a row that both texts hold
STRIDE = 4
NEVER_QUOTE = (Reason.OVERLOADED, Reason.CONTEXT_OVERFLOW, Reason.RATE_LIMIT, Reason.PAYLOAD_TOO_LARGE)
JSON_BODY = re.compile(r"""(?:(?:event:.*\s+)?data: ?)?(?=\{|\[\s*[\[{"'])""")
FIELD_NAME = re.compile(r"[\w .-]{1,32}", re.ASCII)
CODE_FIELDS = ("type", "object", "code", "status")
CODE = re.compile(r"[\w.-]{1,48}", re.ASCII)
MAX_FIELDS = 12
QUOTED = re.compile(r"""(?<!\w)(['"`])(.{3,}?)(?:\1(?!\w)|$)""", re.DOTALL)
WORD_WITH_DIGIT = re.compile(r"(?<![\w-])(?=[\w-]{6})[\w-]*\d[\w-]*")
LAST_CLAUSE = re.compile(r"(?:[:=]|\b(?:near|got|value|token))\s*([^:=,;]{3,15}?)[\s.]*(?:[,;]|$)")
KEY_LIKE = re.compile(r"(?i:bearer)\s+\S+|\b(?:sk|gsk|hf|xai)[-_][\w*.-]{6,}")
ESCAPE = re.compile(r"(?:\\+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}))+")
SIMPLE_ESCAPE = re.compile(r"""\\+([nrt"'/])""")
WHITESPACE = {"n": "\n", "r": "\r", "t": "\t"}
WIDE_RUN = re.compile(r"(?=([^\x00-\u2e7f]{3}))")  # a few ideographs say as much as a dozen letters


@dataclass(frozen=True, slots=True)
class Mask:
    secrets: tuple[str, ...]

    @classmethod
    def of(cls, config: Config) -> "Mask":
        keys = {*config.client_keys, *(secret for backend in config.backends.values() for secret in backend.secrets)}
        return cls(tuple(sorted(keys, key=len, reverse=True)))

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(tuple(sorted({*self.secrets, *other.secrets}, key=len, reverse=True)))

    def keys(self, text: str) -> str:
        whole = text.encode(errors="replace").decode()  # a backend may quote half of a surrogate pair
        return KEY_LIKE.sub("[key]", self.own_keys(whole))

    def own_keys(self, text: str) -> str:
        for secret in self.secrets:
            # A key of a few letters, such as "none", would be found inside ordinary words.
            spelt = "".join(map(_spellings, secret))
            text = re.sub(spelt if len(secret) > 7 else rf"(?<!\w){spelt}(?!\w)", "[key]", text)
        return text

    def detail(self, verdict: Verdict, request: object) -> str:
        """A verdict's message, with no output of the model, and nothing that `request`, a JSON value, also says."""
        if verdict.fault:  # the words are ours
            return verdict.message
        prompt = "\0".join(_strings(request))
        if len(prompt) > 2 * MAX_SEARCHED:
            if verdict.reason not in NEVER_QUOTE:
                return "withheld: the prompt is too large to search for an echo"
            prompt = prompt[:MAX_SEARCHED] + prompt[-MAX_SEARCHED:]
        return self.words(_own_words(verdict.message), prompt)

    def words(self, text: str, prompt: str = "") -> str:
        """Fit for a log: capped, and with no key."""
        return CUT.join(_without_echoes(end, prompt) for end in ends_of(self.keys(text), MAX_WORDS))


def _spellings(character: str) -> str:
    """A pattern for it as it stands, or as JSON or a URL escapes it."""
    if character.isalnum():
        return character
    code = ord(character)
    return rf"(?:\\{{0,4}}{re.escape(character)}|(?i:\\{{1,4}}u{code:04x}|%{code:02x}))"


def _without_echoes(text: str, prompt: str) -> str:
    text = SIMPLE_ESCAPE.sub(lambda match: WHITESPACE.get(match[1], match[1]), ESCAPE.sub(HIDDEN, text))
    hidden = {i for start, end in _echoes(text, prompt) for i in range(start, end)}
    marked = "".join("\0" if i in hidden else c for i, c in enumerate(text))

    def hide(run: re.Match[str]) -> str:
        said = text[run.start() : run.end()]
        return said if is_stock(said) else HIDDEN

    return re.sub(r"\w*\0(?:\w|\s*\0)*", hide, marked, flags=re.ASCII)


def _own_words(message: str) -> str:
    """A body with no message in it may be an answer in a shape that we do not know, so only its shape is told."""
    body = JSON_BODY.match(message)
    if body is None:
        return without_output(message, HIDDEN)
    fields: dict[str, str] = {}
    for leaf in leaves(message, body.end())[0]:
        if leaf.path and FIELD_NAME.fullmatch(name := leaf.path[0]):
            is_code = leaf.path[-1] in CODE_FIELDS and leaf.path[:-1] in ((), ("error",)) and CODE.fullmatch(leaf.text)
            fields.setdefault(".".join(leaf.path) if is_code else name, f"={leaf.text}" if is_code else "")
    shape = ", ".join(name + value for name, value in list(fields.items())[:MAX_FIELDS])
    return f"JSON with no error message; fields: {shape or 'none'}"


def _echoes(text: str, prompt: str) -> Iterator[tuple[int, int]]:
    if not prompt:
        return
    # A box may put what it quotes on one line, or indent it.
    places = [match.start() for match in re.finditer(r"\s+|\S", text)]
    flat_text = re.sub(r"\s+", " ", text)
    flat_prompt = f" {' '.join(prompt.split())} "
    for start in (*range(0, len(places) - ECHO, STRIDE), max(0, len(places) - ECHO)):
        if places and flat_text[start : start + ECHO] in flat_prompt:
            end = start + ECHO + STRIDE - 1
            yield places[max(0, start - STRIDE + 1)], places[end] if end < len(places) else len(text)
    for pattern, group in ((QUOTED, 2), (LAST_CLAUSE, 1), (WORD_WITH_DIGIT, 0), (WIDE_RUN, 1)):
        yield from (match.span(group) for match in pattern.finditer(text) if match[group] in prompt)
    # A prompt shorter than an echo.
    for line in prompt.split("\0", 200)[:200]:
        if 3 < len(line) < ECHO + STRIDE:
            yield from (match.span() for match in re.finditer(rf"(?<!\w){re.escape(line)}(?!\w)", text))


def _strings(request: object) -> Iterator[str]:
    pending = [request]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += (item for key, item in value.items() if key not in ("model", "role", "type"))
