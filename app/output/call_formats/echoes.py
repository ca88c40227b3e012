"""Whether a call already stands in text that the model was shown, in any format and however it is spaced or escaped."""

import html
import re
from collections.abc import Iterable
from contextlib import suppress

from app.output.call_formats.cursor import Cursor, Mismatch, TextCall, completed
from app.output.call_formats.formats import FORMATS, MARKED, opened

OPENER = re.compile("|".join([*(re.escape(each.opener) for each in MARKED), r'\{(?=\s*"(?:name|arg|param|id|type))']))
ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt\"\\/])")
MARGIN = re.compile(r"^[ \t>#+]*(?:\d+[\t:|→])?", re.MULTILINE)  # of a quotation, a diff or a numbered listing
MARKUP = frozenset("<[{")  # every format has some; "call get_time" is a request, and no call
NOT_LETTERS = re.compile(r"[\W_]+")
MAX_READINGS = 8  # of each character; a text that needs more is taken to hold the call


def repeats_text(sources: list[str], shown: Iterable[str]) -> bool:
    wanted = {_letters(form) for source in sources for form in _forms(source)}
    forms = (form for text in shown for form in _forms(text) if not MARKUP.isdisjoint(form))
    return any(each in form for form in map(_letters, forms) for each in wanted)


def repeats_call(calls: list[TextCall], shown: Iterable[str]) -> bool:
    names = {call.name for call in calls}
    wanted = set(map(_outline, calls))
    forms = (form for text in shown for form in _forms(text) if any(name in form for name in names))
    return any(_holds(form, wanted) for form in forms)


def _holds(text: str, wanted: set[str]) -> bool:
    budget = MAX_READINGS * len(text)
    for match in OPENER.finditer(text):
        cursor = Cursor(text, match.start(), ended=True)
        with suppress(Mismatch):
            parse = completed(opened(cursor, FORMATS)).parse
            if not wanted.isdisjoint(map(_outline, completed(parse(cursor)))):
                return True
        if (budget := budget - (cursor.at - match.start())) < 0:
            return True
    return False


def _forms(text: str) -> set[str]:
    plain = html.unescape(re.sub(r"&#(?=\d{9})", "", ESCAPE.sub(_unescaped, text)))  # int() refuses a long number
    return {text, plain, MARGIN.sub("", text), MARGIN.sub("", plain)}


def _unescaped(match: re.Match[str]) -> str:
    return "/" if match[0] == "\\/" else match[0].encode().decode("unicode_escape")


def _outline(call: TextCall) -> str:
    """The same for calls that differ only in types, punctuation and the order of arguments."""
    return " ".join([call.name, *sorted(_letters(f"{key}{_spelled(value)}") for key, value in call.arguments.items())])


def _spelled(value: object) -> str:
    return value if isinstance(value, str) else repr(value).replace("None", "null")


def _letters(text: str) -> str:
    return NOT_LETTERS.sub("", text).casefold()
