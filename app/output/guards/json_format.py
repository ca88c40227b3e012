"""The guard for an answer that was asked for as JSON.

- Text that opens as JSON streams as it comes. Text that opens with a fence or with prose is held to the end.
- A fence around good JSON is taken off. So is one around JSON that the limit cut, which then reads as any cut JSON.
- A call, a refusal or a cut explains why the text is not JSON, and an empty text is another guard's finding.
- An engine may go on from the client's prefill, echo it, or ignore it. Any of these readings may be the good one.
"""

import io
import json
import re
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from app.output.guards.schema_check import breach
from app.output.stage import Ending, InvalidAnswer, Stage, StageContext
from classifier import Fault
from engines.chat.answer import CONTENT, CUT_SHORT, Choice, Delta, joined
from engines.chat.json import Json, section

JSON_OPENINGS = ("{", "[", '"')  # a number or a word may open prose, and is short if it does not
_FENCE = re.compile(r"\s*+`{3,}+[ \t]*+(?:json[c5]?)?\s*+", re.IGNORECASE)


class _Format(NamedTuple):
    schema: Json
    is_strict: bool = False


class JsonGuard(Stage):
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._format = _format_of(context.request.body) or _Format({})
        self._prefill = context.request.prefill
        self._text = io.StringIO(newline="")
        self._text.write(context.delivered.text)
        self._held: list[Delta] = []
        self._has_opened = self._streams = bool(context.delivered.text.strip())

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return context.request.is_guarded and _format_of(context.request.body) is not None

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        self._text.writelines(delta.text for delta in deltas if delta.field == CONTENT)
        if self._streams:
            return deltas
        passed = []
        for delta in deltas:
            if self._streams or delta.field != CONTENT or not (delta.text or self._held):
                passed.append(delta)
                continue
            self._held.append(delta)
            if not self._has_opened and (first := delta.text.lstrip()[:1]):
                self._has_opened = True
                self._streams = first != "`" if self._prefill.strip() else first in JSON_OPENINGS
                if self._streams:
                    passed += self._held
                    self._held = []
        return passed

    def finish(self, choice: Choice) -> Ending:
        text = self._text.getvalue()
        if choice.tool_calls or choice.message_extra.get("refusal") or not text.strip():
            return Ending(self._held, choice)
        is_cut = choice.finish_reason in CUT_SHORT
        deltas = self._held
        if inside := self._inside_fence(is_cut):
            deltas = _sliced(deltas, inside)
            text = self._context.delivered.text + joined(deltas)
        return Ending(deltas, choice, None if is_cut else self._judged(text))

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

    def _judged(self, text: str) -> InvalidAnswer | None:
        readings = [text]
        if self._prefill:
            readings += [self._prefill + text, text.removeprefix(self._prefill)]
        if "```" in self._prefill:  # the client's own fence, which it expects to be closed
            opened = (each[each.find("```") :] for each in readings)
            readings += [each[inside] for each in opened if (inside := _unfenced(each))]
        if not (values := _values(list(dict.fromkeys(readings)))):
            raise InvalidAnswer(Fault.BAD_JSON, "The answer is not JSON, which the request asked for", spoils_text=True)
        breaches = [None if value is _TOO_BIG else breach(self._format.schema, value) for value in values]
        if not (all(breaches) and (first := breaches[0])):
            return None
        is_strict = self._format.is_strict or self._request.strict_format
        description = f"The answer's JSON breaks a '{first.keyword}' rule of its format"
        return InvalidAnswer(Fault.BAD_JSON, description, spoils_text=True, is_usable=not is_strict)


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


def _sliced(deltas: list[Delta], keep: slice) -> list[Delta]:
    kept = []
    place = 0
    for delta in deltas:
        text = delta.text[max(keep.start - place, 0) : max(keep.stop - place, 0)]
        place += len(delta.text)
        if text or delta.extra or delta.logprobs:
            kept.append(replace(delta, text=text))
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
