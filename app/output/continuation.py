"""The stages that join an attempt's output to what went before: the client's prefill, or earlier attempts' text."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from app.output.json_text import BRACKET, Brackets, is_unfinished_json, values_of
from app.output.markers import BY_OPENER, BY_TOKEN, LONE_CLOSERS, OPENINGS, THINKING
from app.output.stage import Ending, InvalidAnswer, Stage, StageContext
from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import CONTENT, Choice, Delta, joined

OPENING_LENGTH = 24  # a shorter repeat may be the model's own
MOST_HELD = 32_000  # deltas
LOOKED_AT = 256  # characters
# Some llama-server builds start a continuation with one.
EMPTY_THOUGHTS = "|".join(rf"{re.escape(each.opener)}\s*+{re.escape(each.closer)}" for each in THINKING)
EMPTY_THOUGHT = re.compile(rf"\A\s*+(?:{EMPTY_THOUGHTS})\n{{0,2}}")
CANNOT_CONTINUE = "asked to continue an answer, it"
ADDED_NOTHING = "added nothing, though more was to come"
CLOSING_MARKS = ",.;:!?)"
CODE_LINE = re.compile(r"^[ \t]|[={}<>;_\\]|\w[(\[]")
FENCE = "```"
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese have no spaces between words.
UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uff00-\uffef]")
IN_A_NUMBER = re.compile(r"\d[.,:]?\d$")


class CannotContinue(UpstreamError):
    """This attempt did something other than continue the answer. If that was `by_chance`, another sample may do."""

    def __init__(self, what: str, by_chance: bool = False) -> None:
        super().__init__(Failure(body=f"{CANNOT_CONTINUE} {what}", fault=Fault.GARBLED))
        self.by_chance = by_chance


class Continuation(Stage):
    """Holds the start of a continuation until it is known to be one."""

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._sent = context.delivered.text
        self._begun = context.request.prefill + self._sent
        self._next_text = context.delivered.next_text
        self._is_json = context.request.wants_json
        self._fresh_starts = (*_openings(self._sent, self._begun), *self._unnamed(OPENINGS))
        self._turn_ends = self._unnamed(BY_TOKEN)
        self._deltas: list[Delta] = []
        self._start = ""  # of the continuation, less its leading whitespace

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return bool(context.delivered.to_continue)

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        for delta in deltas:
            if not delta.is_reasoning:
                self._deltas.append(delta)
                self._start = (self._start + delta.text).lstrip()[:LOOKED_AT]
            elif delta.text.strip() and not self._start:
                raise CannotContinue("began to think afresh")
        if len(self._deltas) > MOST_HELD:
            raise CannotContinue("wrote more than can be held until it is checked")
        if _may_be_an_empty_thought(self._start):
            return []
        start = EMPTY_THOUGHT.sub("", self._start).lstrip()
        if start.startswith(self._fresh_starts):
            raise CannotContinue("started afresh")
        if start.startswith(self._turn_ends):
            raise CannotContinue(ADDED_NOTHING, by_chance=True)
        undecided = any(each.startswith(start) for each in (*self._fresh_starts, *self._turn_ends))
        return [] if undecided or self._is_json else self._open()

    def finish(self, choice: Choice) -> Ending:
        is_only_a_thought = self._start.startswith(tuple(BY_OPENER)) and _may_be_an_empty_thought(self._start)
        rest = [] if self.is_transparent or is_only_a_thought else self._open()
        must_be_json = self._is_json and joined(rest).strip() and not choice.tool_calls
        if must_be_json and not _is_json(self._begun + joined(rest), choice.finish_reason == "length"):
            raise CannotContinue("wrote what is not valid JSON")
        return Ending(rest, choice)

    def _unnamed(self, markers: Iterable[str]) -> tuple[str, ...]:
        """All but one that the broken answer was about to name."""
        word = self._next_text.strip()
        return tuple(marker for marker in markers if not (len(word) > 1 and _agree(marker, word)))

    def _open(self) -> list[Delta]:
        self.is_transparent = True
        text = joined(self._deltas)
        mended = self._spaced(EMPTY_THOUGHT.sub("", text))
        if mended == text:
            return self._deltas
        first, *others = self._deltas
        rest = joined(others)
        if rest and mended.endswith(rest) and mended != rest:
            return [replace(first, text=mended.removesuffix(rest)), *others]
        return [replace(first, text=mended)] if mended else []

    def _spaced(self, text: str) -> str:
        gap = _leading_space(self._next_text)
        lead = _leading_space(text)
        trailing = self._sent[len(self._sent.rstrip()) :]
        if trailing and lead == trailing + gap:  # the template trimmed the text that we gave it
            return text.removeprefix(trailing)
        if lead or not text or not self._context.wire.drops_leading_space:
            return text
        if _agree(text, self._next_text.split()[0]):
            return gap + text
        # It goes on in other words. Only in prose does that leave no doubt about the whitespace before them.
        if gap not in ("", " ") or ends_in_code(self._begun):
            raise CannotContinue("went on in other words, where the whitespace matters", by_chance=True)
        return text if text[0] in CLOSING_MARKS else gap + text


def _openings(*texts: str) -> list[str]:
    starts = (text.lstrip()[:OPENING_LENGTH] for text in texts)
    return [start for start in starts if len(start) == OPENING_LENGTH]


def _may_be_an_empty_thought(start: str) -> bool:
    bare = "".join(start.split())
    return len(start) < LOOKED_AT and any((each.opener + each.closer).startswith(bare) for each in THINKING)


def _agree(one: str, other: str) -> bool:
    """Whether they are the same, as far as both go."""
    return bool(one and other) and (one.startswith(other) or other.startswith(one))


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def ends_in_code(text: str) -> bool:
    return text.count(FENCE) % 2 == 1 or bool(CODE_LINE.search(text.rpartition("\n")[2]))


def _is_json(text: str, may_be_unfinished: bool) -> bool:
    bare = text.strip().removeprefix(f"{FENCE}json").rstrip("`")  # llama-server lets a model fence its JSON
    if (end := Brackets().end_in(bare)) and not BRACKET.search(bare, end):  # a later stage drops what follows
        bare = bare[:end]
    return bool(values_of([bare])) or (may_be_unfinished and is_unfinished_json(bare))


class SecondStart(Stage):
    """Fails a continuation that closes a thought and then gives the answer again.

    A template that opens the reasoning itself puts the text to continue inside it.
    """

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        openings = _openings(context.delivered.text)
        self.is_transparent = not openings
        self._again = re.compile(rf"(?:{'|'.join(map(re.escape, LONE_CLOSERS))})\s*+{re.escape(''.join(openings))}")
        self._tail = ""

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return bool(context.delivered.to_continue) and context.request.is_guarded

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        self._tail = self._tail[-LOOKED_AT:] + joined(each for each in deltas if each.field == CONTENT)
        if self._again.search(self._tail):
            raise InvalidAnswer(Fault.LOOP, "the answer starts again after a marker of reasoning", spoils_text=True)
        return deltas


class AddedText(Stage):
    """More text was to come, so a continuation must still have some once it is mended."""

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._held: list[Delta] = []

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return bool(context.delivered.to_continue)

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        self._held += deltas
        self.is_transparent = any(each.field == CONTENT and each.text.strip() for each in deltas)
        return self._held if self.is_transparent else []

    def finish(self, choice: Choice) -> Ending:
        if self.is_transparent:
            return Ending([], choice)
        if not (choice.tool_calls or choice.finish_reason == "length"):
            raise CannotContinue(ADDED_NOTHING, by_chance=True)
        return Ending([Delta(self._context.delivered.next_text)], choice)


def lost_space(prefill: str, text: str) -> str:
    last = prefill[-1:]
    first = text[:1]
    if not (last and first.isalnum() and (last.isalnum() or last in CLOSING_MARKS)):
        return ""
    is_joined = UNSPACED_SCRIPT.search(last + first) or IN_A_NUMBER.search(prefill[-2:] + first)
    return "" if is_joined or ends_in_code(prefill) else " "


class PrefillSpace(Stage):
    """Puts back the space between a client's prefill and the answer, on an engine that drops it.

    Nothing tells whether the model wrote one. So it is put back only in prose, before a word.
    """

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        request = context.request
        goes_on = request.prefills and context.continues and not (context.delivered.text or request.wants_json)
        return goes_on and context.wire.drops_leading_space

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        return [self._spaced(delta) for delta in deltas]

    def _spaced(self, delta: Delta) -> Delta:
        if self.is_transparent or delta.is_reasoning or not delta.text:
            return delta
        self.is_transparent = True
        return replace(delta, text=lost_space(self._request.prefill, delta.text) + delta.text)


class CallsOnly(Stage):
    """Takes only the calls of an attempt, where an earlier one gave the whole text."""

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return context.delivered.needs_only_calls or context.text_before is not None

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        return []

    def finish(self, choice: Choice) -> Ending:
        if not choice.whole_calls:
            raise InvalidAnswer(Fault.BAD_CALL, "asked again for a tool call, the model made none")
        delivered = self._context.delivered
        rest = delivered.next_text if delivered.text else self._context.text_before
        return Ending([Delta(rest)] if rest else [], choice)
