"""The stages that join an attempt's output to what went before: the client's prefill, or earlier attempts' text."""

import re

from msgspec.structs import replace

from app.output.json_text import is_unfinished_json, values_of
from app.output.markers import LEADS, THINKING
from app.output.stage import Ending, InvalidAnswer, Stage, StageContext
from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import Choice, Delta, joined

OPENING_LENGTH = 24  # a shorter repeat may be the model's own
MOST_HELD = 32_000  # deltas
STRAY_THINKING = "<think>\n\n</think>\n\n"  # some llama-server builds start a continuation with it
FIRST_MARKERS = (*(each.opener for each in THINKING), *LEADS)  # only the start of an answer has one
CLOSING_MARKS = ",.;:!?)"
CODE_LINE = re.compile(r"^[ \t]|[={}<>;_\\]|\w[(\[]")
FENCE = "```"
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese have no spaces between words.
UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uff00-\uffef]")
IN_A_NUMBER = re.compile(r"\d[.,:]?\d$")


class CannotContinue(UpstreamError):
    """This attempt did something other than continue the answer. If that was `by_chance`, another sample may do."""

    def __init__(self, what: str, by_chance: bool = False) -> None:
        super().__init__(Failure(body=f"asked to continue an answer, it {what}", fault=Fault.GARBLED))
        self.by_chance = by_chance


class Continuation(Stage):
    """Holds the start of a continuation until it is known to be one."""

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._sent = context.delivered.text
        self._begun = context.request.prefill + self._sent
        self._next_text = context.delivered.next_text
        self._is_json = context.request.wants_json
        starts = (text.lstrip()[:OPENING_LENGTH] for text in (self._sent, self._begun))
        self._openings = [opening for opening in starts if len(opening) == OPENING_LENGTH]
        self._openings += [marker for marker in FIRST_MARKERS if not _agree(marker, self._next_text.strip())]
        self._deltas: list[Delta] = []
        self._start = ""  # of the continuation, less its leading whitespace

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return bool(context.delivered.to_continue)

    def finish(self, choice: Choice) -> Ending:
        return Ending([] if self.is_transparent else self._rest(choice), choice)

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        for delta in deltas:
            if not delta.is_reasoning:
                self._deltas.append(delta)
                self._start = (self._start + delta.text).lstrip()[: len(STRAY_THINKING) + 4 * OPENING_LENGTH]
            elif delta.text.strip() and not self._start:
                raise CannotContinue("began to think afresh")
        if len(self._deltas) > MOST_HELD:
            raise CannotContinue("wrote more than can be held until it is checked")
        start = self._start.removeprefix(STRAY_THINKING).lstrip()
        if STRAY_THINKING.startswith(start):
            return []
        if any(start.startswith(opening) for opening in self._openings):
            raise CannotContinue("started afresh")
        undecided = any(opening.startswith(start) for opening in self._openings)
        return [] if undecided or self._is_json else self._open()

    def _rest(self, choice: Choice) -> list[Delta]:
        rest = self._open()
        ran_out = choice.finish_reason == "length"
        if not joined(rest).strip():
            if not (choice.tool_calls or ran_out):
                raise CannotContinue("added nothing, though more was to come", by_chance=True)
            return [Delta(self._next_text)]
        if self._is_json and not choice.tool_calls and not _is_json(self._begun + joined(rest), ran_out):
            raise CannotContinue("wrote what is not valid JSON")
        return rest

    def _open(self) -> list[Delta]:
        self.is_transparent = True
        text = joined(self._deltas)
        mended = self._spaced(text.removeprefix(STRAY_THINKING))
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


def _agree(one: str, other: str) -> bool:
    """Whether they are the same, as far as both go."""
    return bool(one and other) and (one.startswith(other) or other.startswith(one))


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def ends_in_code(text: str) -> bool:
    return text.count(FENCE) % 2 == 1 or bool(CODE_LINE.search(text.rpartition("\n")[2]))


def _is_json(text: str, may_be_unfinished: bool) -> bool:
    bare = text.strip().removeprefix(f"{FENCE}json").rstrip("`")  # llama-server lets a model fence its JSON
    return bool(values_of([bare])) or (may_be_unfinished and is_unfinished_json(bare))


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
