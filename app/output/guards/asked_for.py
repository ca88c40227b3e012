"""Whether the user asked for a repetition. Then it is honest, up to about the number of copies that was asked for.

Most prompts hold some number, so one counts only by the words beside it.
"""

import re
from functools import cached_property

from engines.chat.messages import text_of
from engines.chat.request import Request

SEARCHED = 20_000  # characters at each end of a message
LATEST_REQUESTS = 3
LATEST_MESSAGES = 20
SHORT_INSTRUCTIONS = 2000  # characters
MISCOUNT = 2  # models count badly, so so many times the number still passes
LARGEST_GRID = 256  # rows or columns. Beyond it, "1920x1080" is a screen
TELLING_QUOTE = 12  # letters
NUMBER_WORDS = {"ten": 10, "dozen": 12, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60}
NUMBER_WORDS |= {"seventy": 70, "eighty": 80, "ninety": 90}
NUMBER_WORDS |= {"hundred": 900, "thousand": 9000, "百": 900, "千": 9000}  # whatever stands before them
NUMBER = r"(?<![\d.,])(\d{1,3}(?:[,. ]\d{3}){1,2}|\d{1,7})(?!\d)|\b(" + "|".join(NUMBER_WORDS) + r")\b|([百千])"
TIMES = r"times|cop(?:y|ies)|repe|identical|duplicate|zero|veces|fois|vezes|volte|keer|mal\b|раз|[遍次回번]"
THINGS = r"(?:row|line|record|user|item|element|object|entrie|cell|char|character|letter|digit|byte)s?\b|[行个個]"
ANY_NUMBER = re.compile(NUMBER, re.IGNORECASE)
SO_MANY_TIMES = re.compile(rf"(?:{NUMBER})[\s-]?(?:\w{{1,20}} )?(?:{TIMES})", re.IGNORECASE)
TIMES_SO_MANY = re.compile(rf"(?<!\w)(?<!\d )[x×](?:{NUMBER})(?!\w)", re.IGNORECASE)
SO_MANY_THINGS = re.compile(rf"(?:{NUMBER})[\s-]?(?:\w{{1,20}} ){{0,2}}(?:{THINGS})", re.IGNORECASE)
# Before a word, or at the end of a range. One that is joined to a name, or ends a sentence, is a label or a fact.
SO_MANY = re.compile(rf"(?<![a-z][-_#])(?<![a-z#])(?:{NUMBER})[ -]?[^\W\d]", re.IGNORECASE)
UP_TO = re.compile(
    rf"(?:\b(?:to|until|through|from|bis|hasta|até|à|до) |\d ?(?:[-–]|\.\.) ?|到)(?:{NUMBER})", re.IGNORECASE
)
GRID = re.compile(r"(?<!\d)(\d{1,3}) ?(?:x|×|by) ?(\d{1,3})(?!\d)", re.IGNORECASE)
REPEATING = re.compile(r"\brepe[at]|\bsame (?:line|sentence|word|text)|\bfiller|\bover and over", re.IGNORECASE)
IN_QUOTES = re.compile(r"""["'`“«„「]([^"'`“”«»„「」\n]{1,200})["'`”»“」]""")
NOT_A_LETTER = re.compile(r"\W+")


class AskedFor:
    """Nothing is read until a repetition is about to be called a flaw."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def copies(self, unit: str) -> int:
        """The most copies that are honest however the answer ends."""
        allowed = [*self._times, *(text.count(unit) for text in self._given if unit * 2 in text)]
        return MISCOUNT * max(allowed + (self._numbers if self._is_quoted(unit) else []), default=0)

    @cached_property
    def things(self) -> int:
        """The most rows, characters or the like. They need not be alike, so an answer that is cut in them is a loop."""
        grids = [(int(rows), int(columns)) for rows, columns in GRID.findall(self._asked)]
        cells = [rows * columns for rows, columns in grids if max(rows, columns) <= LARGEST_GRID]
        return MISCOUNT * max([*map(_value, SO_MANY_THINGS.finditer(self._asked)), *cells], default=0)

    @cached_property
    def items(self) -> int:
        """The most that a numbered list may have been asked to hold."""
        counts = (_value(match) for pattern in (SO_MANY, UP_TO) for match in pattern.finditer(self._asked))
        return MISCOUNT * max(counts, default=0)

    @cached_property
    def speaks_of_repeating(self) -> bool:
        return bool(REPEATING.search(self._asked))

    def _is_quoted(self, unit: str) -> bool:
        """This works in any language. The unit starts anywhere in its cycle, even in the middle of a word."""
        bare = _letters(unit)
        if any(len(quote) == len(bare) and quote in bare * 2 for quote in self._quotes):
            return True
        rotations = (bare[start:] + bare[:start] for start in range(len(bare)))
        return TELLING_QUOTE <= len(bare) <= 200 and any(rotation in self._letters for rotation in rotations)

    @cached_property
    def _asked(self) -> str:
        """The user's latest messages, and short instructions. An agent's long ones are full of numbers."""
        messages = self._request.messages
        first = [each for each in messages[:1] if each["role"] == "system" and len(text_of(each)) < SHORT_INSTRUCTIONS]
        latest = [message for message in messages if message["role"] == "user"][-LATEST_REQUESTS:]
        return "\n".join(_ends(text_of(each)) for each in (*first, *latest))

    @cached_property
    def _letters(self) -> str:
        return _letters(self._asked)

    @cached_property
    def _quotes(self) -> set[str]:
        return set(filter(None, map(_letters, IN_QUOTES.findall(self._asked))))

    @cached_property
    def _times(self) -> list[int]:
        return [_value(match) for pattern in (SO_MANY_TIMES, TIMES_SO_MANY) for match in pattern.finditer(self._asked)]

    @cached_property
    def _numbers(self) -> list[int]:
        return [max(map(_value, ANY_NUMBER.finditer(self._asked)), default=0)]

    @cached_property
    def _given(self) -> list[str]:
        """What the model may be asked to give back. Not its own turns: a loop in the history sets it off again."""
        latest = self._request.messages[-LATEST_MESSAGES:]
        return [_ends(text_of(message)) for message in latest if message["role"] != "assistant"]


def _ends(text: str) -> str:
    return text if len(text) <= 2 * SEARCHED else text[:SEARCHED] + text[-SEARCHED:]


def _letters(text: str) -> str:
    return NOT_A_LETTER.sub("", text).casefold()


def _value(match: re.Match[str]) -> int:
    return int(re.sub(r"\D", "", match[1])) if match[1] else NUMBER_WORDS.get((match[2] or match[3]).casefold(), 0)
