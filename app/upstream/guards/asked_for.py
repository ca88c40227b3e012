"""Whether the user asked for a repetition. Then it is honest, up to about the number of copies that was asked for."""

import re
from functools import cached_property

from app.core.request import Request
from engines.context.messages import text_of

SEARCHED = 50_000  # characters at each end of a message
SEARCHED_MESSAGES = 20
MISCOUNT = 2  # models count badly, so so many times the number still passes
TELLING_NUMBER = 20
NUMBER_WORDS = {"ten": 10, "dozen": 12, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60}
NUMBER_WORDS |= {"seventy": 70, "eighty": 80, "ninety": 90}
NUMBER_WORDS |= {"hundred": 900, "thousand": 9000, "百": 900, "千": 9000}  # whatever stands before them
NUMBER = r"(?<![\d.,])(\d{1,3}(?:[,. ]\d{3}){1,2}|\d{1,7})(?!\d)|\b(" + "|".join(NUMBER_WORDS) + r")\b|([百千])"
TIMES = r"times|cop(?:y|ies)|repe\w+|identical|duplicate\w*|zero\w*|veces|fois|vezes|volte|keer|mal\b|раз|[遍次回번]"
ANY_NUMBER = re.compile(NUMBER, re.IGNORECASE)
SO_MANY_TIMES = re.compile(rf"(?:{NUMBER})[\s-]?(?:\w+ )?(?:{TIMES})", re.IGNORECASE)
GRID = re.compile(r"(?<!\d)(\d{1,4}) ?(?:x|×|by) ?(\d{1,4})(?!\d)", re.IGNORECASE)
WORD = re.compile(r"\w+")


class AskedFor:
    """Nothing is read until a repetition is about to be called a flaw."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def covers(self, unit: str, copies: float, has_stopped: bool = False) -> bool:
        """`has_stopped`: the model ended the answer by itself, which a real loop seldom does."""
        if copies <= MISCOUNT * self._most_copies(unit):
            return True
        # Most prompts hold some small number, so only a larger one, met closely, shows anything.
        return has_stopped and any(n >= TELLING_NUMBER and abs(copies - n) <= 1 + n / 50 for n in self._numbers)

    def _most_copies(self, unit: str) -> int:
        question = self._question
        allowed = [_value(match) for match in SO_MANY_TIMES.finditer(question)]
        allowed += [int(rows) * int(columns) for rows, columns in GRID.findall(question)]
        if _is_quoted(unit, question):  # in any language
            allowed += self._numbers
        # What the model was given, it may be asked to give back.
        allowed += [text.count(unit) for text in self._given if unit * 2 in text]
        return max(allowed, default=0)

    @cached_property
    def _question(self) -> str:
        asked = next((each for each in reversed(self._request.messages) if each["role"] == "user"), None)
        return _ends(text_of(asked)) if asked else ""

    @cached_property
    def _numbers(self) -> list[int]:
        return [_value(match) for match in ANY_NUMBER.finditer(self._question)]

    @cached_property
    def _given(self) -> list[str]:
        """Not the model's own turns: a loop that is left in the history sets it off again."""
        latest = self._request.messages[-SEARCHED_MESSAGES:]
        return [_ends(text_of(message)) for message in latest if message["role"] != "assistant"]


def _ends(text: str) -> str:
    return text if len(text) <= 2 * SEARCHED else text[:SEARCHED] + text[-SEARCHED:]


def _value(match: re.Match[str]) -> int:
    return int(re.sub(r"\D", "", match[1])) if match[1] else NUMBER_WORDS.get((match[2] or match[3]).casefold(), 0)


def _is_quoted(unit: str, question: str) -> bool:
    """The unit starts anywhere in its cycle, so its two ends may be the halves of one word."""
    bare, said = "".join(WORD.findall(unit)).casefold(), "".join(WORD.findall(question)).casefold()
    if not bare:
        return False
    starts = (match.start() for match in WORD.finditer(unit))
    offsets = {len("".join(WORD.findall(unit[:start]))) for start in starts} if len(unit) <= 400 else {0}
    return any(bare[offset:] + bare[:offset] in said for offset in offsets)
