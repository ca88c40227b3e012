"""The guard for an answer that was asked for as JSON.

- Text that opens as JSON streams as it comes. Text that opens with a fence or with prose is held to the end.
- A fence around good JSON is taken off. So is one around JSON that the limit cut, which then reads as any cut JSON.
- A call, a refusal or a cut explains why the text is not JSON, and an empty text is another guard's finding.
- An engine may go on from the client's prefill, echo it, or ignore it. Any of these readings may be the good one.
"""

import json
import re
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from app.output.guards.base import Ending, Guard, InvalidAnswer
from app.output.guards.schema_check import breach
from classifier import Fault
from engines.chat.answer import CONTENT, CUT_SHORT, Choice, Delta, joined
from engines.chat.json import Json, section
from engines.chat.request import Endpoint, Request

JSON_OPENINGS = ("{", "[", '"')  # a number or a word may open prose, and is short if it does not
_FENCE = re.compile(r"\s*+`{3,}+[ \t]*+(?:json[c5]?)?\s*+", re.IGNORECASE)


class _Format(NamedTuple):
    schema: Json
    is_strict: bool = False


class JsonGuard(Guard):
    def __init__(self, request: Request, delivered: str = "") -> None:
        super().__init__(request, delivered)
        self._format = _format_of(request.body) or _Format({})
        self._prefill = request.prefill
        self._held: list[Delta] = []
        self._has_opened = self._streams = bool(delivered.strip())

    @staticmethod
    def applies_to(request: Request) -> bool:
        return request.endpoint is Endpoint.CHAT and _format_of(request.body) is not None

    def take(self, pieces: list[Delta]) -> list[Delta]:
        if self._streams:
            return pieces
        passed = []
        for piece in pieces:
            if self._streams or piece.field != CONTENT or not (piece.text or self._held):
                passed.append(piece)
                continue
            self._held.append(piece)
            if not self._has_opened and (first := piece.text.lstrip()[:1]):
                self._has_opened = True
                self._streams = first != "`" if self._prefill.strip() else first in JSON_OPENINGS
                if self._streams:
                    passed += self._held
                    self._held = []
        return passed

    def finish(self, choice: Choice) -> Ending:
        if choice.tool_calls or choice.message_extra.get("refusal") or not choice.text.strip():
            return Ending(self._held, choice)
        is_cut = choice.finish_reason in CUT_SHORT
        pieces = self._held
        if inside := self._inside_fence(is_cut):
            pieces = _sliced(pieces, inside)
            choice = replace(choice, text=self._delivered + joined(pieces))
        return Ending(pieces, choice, None if is_cut else self._tolerable_flaw(choice.text))

    def _inside_fence(self, is_cut: bool) -> slice | None:
        """What to keep of the held text, if it has a fence that the model opened."""
        text = joined(self._held)
        if self._prefill.strip() and text.startswith(self._prefill):
            return None
        if not (inside := _unfenced(text)):
            return None
        if _values([text[inside]]):
            return inside
        return slice(inside.start, len(text)) if is_cut and text.startswith(JSON_OPENINGS, inside.start) else None

    def _tolerable_flaw(self, text: str) -> InvalidAnswer | None:
        readings = [text]
        if self._prefill:
            readings += [self._prefill + text, text.removeprefix(self._prefill)]
        if "```" in self._prefill:  # the client's own fence, which it expects to be closed
            opened = (each[each.find("```") :] for each in readings)
            readings += [each[inside] for each in opened if (inside := _unfenced(each))]
        if not (values := _values(list(dict.fromkeys(readings)))):
            raise InvalidAnswer(Fault.BAD_JSON, "The answer is not JSON, which the request asked for", spoils_text=True)
        keywords = [None if value is _TOO_BIG else breach(self._format.schema, value) for value in values]
        if not all(keywords):
            return None
        flaw = InvalidAnswer(
            Fault.BAD_JSON, f"The answer's JSON breaks a '{keywords[0]}' rule of its format", spoils_text=True
        )
        if self._format.is_strict:
            raise flaw
        return flaw


def _format_of(body: Json) -> _Format | None:
    wanted = section(body, "response_format")
    named = section(wanted, "json_schema")
    if wanted.get("type") == "json_schema":
        return _Format(section(named, "schema") or section(wanted, "schema"), named.get("strict") is True)
    if wanted.get("type") == "json_object":
        return _Format(section(wanted, "schema") or section(body, "json_schema") or {"type": "object"})
    return _Format(schema) if (schema := section(body, "json_schema")) else None


def _unfenced(text: str) -> slice | None:
    """The closing fence may be short or missing: no JSON ends in a backtick."""
    opening = _FENCE.match(text)
    return slice(opening.end(), len(text.rstrip().rstrip("`").rstrip())) if opening else None


def _sliced(pieces: list[Delta], keep: slice) -> list[Delta]:
    kept, place = [], 0
    for piece in pieces:
        text = piece.text[max(keep.start - place, 0) : max(keep.stop - place, 0)]
        place += len(piece.text)
        if text or piece.extra or piece.logprobs:
            kept.append(replace(piece, text=text))
    return kept


_TOO_BIG = object()  # nested too deeply, or with too long a number, for Python to read


def _values(texts: list[str]) -> list[object]:
    """Of those that are JSON. The standard parser takes a lone surrogate and 1e999, as clients' parsers do."""
    values = []
    for text in texts:
        try:
            values.append(json.loads(text, parse_constant=_refuse))
        except json.JSONDecodeError:
            continue
        except (RecursionError, ValueError):
            values.append(_TOO_BIG)
    return values


def _refuse(constant: str) -> NoReturn:
    raise json.JSONDecodeError("NaN and Infinity are not JSON", constant, 0)
