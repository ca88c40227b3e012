"""The start of a continuation, held until it is known to be one. No I/O."""

import re
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import Answer, Choice, Delta, joined

OPENING_LENGTH = 24  # a shorter repeat may be the model's own
MOST_HELD = 32_000  # deltas
STRAY_THINKING = "<think>\n\n</think>\n\n"  # some llama-server builds start a continuation with it
CLOSING_MARKS = ",.;:!?)"
CODE_LINE = re.compile(r"^[ \t]|[={}<>;_\\]|\w[(\[]")
FENCE = "```"
UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uff00-\uffef]")  # Thai to Japanese
IN_A_NUMBER = re.compile(r"\d[.,:]?\d$")


class CannotContinue(UpstreamError):
    """This attempt did something other than continue the answer. If that was `by_chance`, another sample may do."""

    def __init__(self, what: str, by_chance: bool = False) -> None:
        super().__init__(Failure(body=f"asked to continue an answer, it {what}", fault=Fault.GARBLED))
        self.by_chance = by_chance


@dataclass(frozen=True, slots=True)
class Junction:
    prefill: str  # what the client itself began the answer with
    sent: str
    held: str  # how the broken attempt went on from there
    is_json: bool


class Continuation:
    def __init__(self, cut: Junction, drops_space: bool) -> None:
        starts = (text.lstrip()[:OPENING_LENGTH] for text in (cut.sent, cut.prefill + cut.sent))
        self._openings = [opening for opening in starts if len(opening) == OPENING_LENGTH]
        self._cut, self._drops_space = cut, drops_space
        self._pieces: list[Delta] = []
        self._start = ""  # of the continuation, less its leading whitespace
        self._is_open = False
        self._given: list[str] = []

    @property
    def text(self) -> str:
        """All that `take` and `finish` have given."""
        return "".join(self._given)

    def take(self, pieces: list[Delta]) -> list[Delta]:
        return self._noted(self._checked(pieces))

    def finish(self, choice: Choice) -> list[Delta]:
        return [] if self._is_open else self._noted(self._rest(choice))

    def _noted(self, pieces: list[Delta]) -> list[Delta]:
        self._given += [piece.text for piece in pieces if not piece.is_reasoning]
        return pieces

    def _checked(self, pieces: list[Delta]) -> list[Delta]:
        if self._is_open:
            return pieces
        for piece in pieces:
            if not piece.is_reasoning:
                self._pieces.append(piece)
                self._start = (self._start + piece.text).lstrip()[: len(STRAY_THINKING) + 4 * OPENING_LENGTH]
            elif piece.text.strip() and not self._start:
                raise CannotContinue("began to think afresh")
        if len(self._pieces) > MOST_HELD:
            raise CannotContinue("wrote more than can be held until it is checked")
        start = self._start.removeprefix(STRAY_THINKING).lstrip()
        if any(start.startswith(opening) for opening in self._openings):
            raise CannotContinue("started afresh")
        undecided = STRAY_THINKING.startswith(start) or any(opening.startswith(start) for opening in self._openings)
        return [] if undecided or self._cut.is_json else self._open()

    def _rest(self, choice: Choice) -> list[Delta]:
        rest, cut, ran_out = self._open(), self._cut, choice.finish_reason == "length"
        if not joined(rest).strip():
            if not (choice.tool_calls or ran_out):
                raise CannotContinue("added nothing, though more was to come", by_chance=True)
            return [Delta(cut.held)]
        if cut.is_json and not choice.tool_calls and not _is_json(cut.prefill + cut.sent + joined(rest), ran_out):
            raise CannotContinue("wrote what is not valid JSON")
        return rest

    def _open(self) -> list[Delta]:
        self._is_open, text = True, joined(self._pieces)
        mended = self._spaced(text.removeprefix(STRAY_THINKING))
        if mended == text:
            return self._pieces
        first, *others = self._pieces
        rest = joined(others)
        if rest and mended.endswith(rest) and mended != rest:
            return [replace(first, text=mended.removesuffix(rest)), *others]
        return [replace(first, text=mended)] if mended else []

    def _spaced(self, text: str) -> str:
        cut = self._cut
        gap, lead = _leading_space(cut.held), _leading_space(text)
        trailing = cut.sent[len(cut.sent.rstrip()) :]
        if trailing and lead == trailing + gap:  # the template trimmed the text that we gave it
            return text.removeprefix(trailing)
        if lead or not text or not self._drops_space:
            return text
        if all(new == old for new, old in zip(text, cut.held.split()[0], strict=False)):
            return gap + text
        # It goes on in other words. Only in prose does that leave no doubt about the whitespace before them.
        if gap not in ("", " ") or ends_in_code(cut.prefill + cut.sent):
            raise CannotContinue("went on in other words, where the whitespace matters", by_chance=True)
        return text if text[0] in CLOSING_MARKS else gap + text


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def ends_in_code(text: str) -> bool:
    return text.count(FENCE) % 2 == 1 or bool(CODE_LINE.search(text.rpartition("\n")[2]))


def _is_json(text: str, may_be_unfinished: bool) -> bool:
    bare = text.strip().removeprefix(f"{FENCE}json").rstrip("`")  # llama-server lets a model fence its JSON
    try:
        msgspec.json.decode(bare, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return may_be_unfinished and "truncated" in str(error)
    return True


def lost_space(prefill: str, text: str) -> str:
    last, first = prefill[-1:], text[:1]
    if not (last and first.isalnum() and (last.isalnum() or last in CLOSING_MARKS)):
        return ""
    is_joined = UNSPACED_SCRIPT.search(last + first) or IN_A_NUMBER.search(prefill[-2:] + first)
    return "" if is_joined or ends_in_code(prefill) else " "


class PrefillJoin:
    def __init__(self, prefill: str) -> None:
        self._prefill = prefill
        self._has_begun = False

    def take(self, pieces: list[Delta]) -> list[Delta]:
        return pieces if self._has_begun else [self._spaced(piece) for piece in pieces]

    def finish(self, answer: Answer) -> Answer:
        choices = [replace(each, text=lost_space(self._prefill, each.text) + each.text) for each in answer.choices]
        return replace(answer, choices=choices)

    def _spaced(self, piece: Delta) -> Delta:
        if self._has_begun or piece.is_reasoning or not piece.text:
            return piece
        self._has_begun = True
        return replace(piece, text=lost_space(self._prefill, piece.text) + piece.text)
