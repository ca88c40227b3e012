"""What the client has of an answer, kept so that another attempt can go on from exactly there. No I/O.

The text that has been sent always ends where one of the backend's deltas ended, as a model derails after a cut inside
a token. The word after it is held back, which tells us the whitespace at the cut and that more was to come.
"""

import io
import re
from collections.abc import Sequence

from app.core.answer import Answer, Piece, joined
from app.upstream.continuation import Continuation, Cut
from engines.inference import Engine

LONGEST_WORD = 32  # characters held back while no space comes
MOST_HELD = 512  # deltas
LONGEST_HOLD = 256  # the same, while the text ends in the start of a stop string
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese have no spaces between words.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
SENTENCE_ENDS = ".!?"
OPAQUE_OUTPUT = frozenset({"refusal", "audio", "function_call"})  # cannot be handed back as text
BYTES_PER_TOKEN = 4


class Holdback:
    def __init__(self, stops: Sequence[str] = (), prefill: str = "", is_json: bool = False) -> None:
        self.tokens = 0  # about how many have been sent, of the answer now under way
        self.is_exact = True  # the cut is one that can be continued from
        self._stops, self._prefill, self._is_json = stops, prefill, is_json
        self._text, self._reasoning = io.StringIO(newline=""), io.StringIO(newline="")
        self._tail = ""  # of the sent text
        self._went_on = ""  # what was held after it, when an attempt broke
        self._held: list[Piece] = []
        self._join: Continuation | None = None
        self._tokens_before = 0  # this attempt
        self._holds = self._counts_deltas = True

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def reasoning(self) -> str:
        return self._reasoning.getvalue()

    @property
    def has_text(self) -> bool:
        return bool(self._tail)

    @property
    def was_continued(self) -> bool:
        return self._join is not None

    def begin(self, engine: Engine, holds: bool = True) -> None:
        """An attempt starts: it continues the text if there is any, and else starts the answer again."""
        self._went_on = joined(self._held) or self._went_on
        self._held, self._holds, self._counts_deltas = [], holds, engine.one_token_a_delta
        if self.has_text:
            self._join = Continuation(
                Cut(self._prefill, self.text, self._went_on, self._is_json), engine.drops_leading_space
            )
        else:
            self.tokens, self._reasoning = 0, io.StringIO(newline="")
        self._tokens_before = self.tokens

    def take(self, pieces: list[Piece]) -> list[Piece]:
        """Those that may go to the client now. Raises CannotContinue."""
        ready: list[Piece] = []
        for piece in self._join.take(pieces) if self._join else pieces:
            if piece.is_reasoning:
                ready.append(self._sent(piece))
            elif piece.text and self._holds:
                ready += self._hold(piece)
            else:
                self.is_exact &= not piece.text and OPAQUE_OUTPUT.isdisjoint(piece.extra or ())
                ready.append(self._sent(piece))
        return ready

    def finish(self, answer: Answer) -> None:
        """Makes the last attempt's answer into the whole one. Raises CannotContinue."""
        choice = answer.choices[0]
        rest = self._held + (self._join.finish(choice) if self._join else [])
        answer.unsent = [self._sent(piece) for piece in rest]
        if self._join:
            choice.text, choice.reasoning = self.text, self.reasoning
            answer.add_tokens(prompt=-self._tokens_before, completion=self._tokens_before)

    def _hold(self, piece: Piece) -> list[Piece]:
        held = self._held
        cut = 0 if piece.text.isspace() else len(held)
        while cut and held[cut - 1].text.isspace():
            cut -= 1
        held.append(piece)
        if len(held) > MOST_HELD:  # endless whitespace
            self._held, self.is_exact = [], False
            return [self._sent(ready) for ready in held]
        if not cut:
            return []
        before, after = joined(held[:cut]), joined(held[cut:])
        if len(before) < LONGEST_WORD and not _is_good_cut(before[-1], after[0]):
            return []
        splits_a_stop = bool(self._stops) and self._ends_in_start_of_stop(self._tail + before)
        if splits_a_stop and len(before) < LONGEST_HOLD:
            return []
        self._held, self.is_exact = held[cut:], not splits_a_stop
        return [self._sent(ready) for ready in held[:cut]]

    def _ends_in_start_of_stop(self, text: str) -> bool:
        """A backend looks for stop strings in its own output only, so none may lie across the cut."""
        return any(text.endswith(stop[:n]) for stop in self._stops for n in range(1, min(len(stop), len(text) + 1)))

    def _sent(self, piece: Piece) -> Piece:
        text = piece.text
        if piece.is_reasoning:
            self._reasoning.write(text)
        else:
            self._text.write(text)
            self._tail = (self._tail + text)[-LONGEST_HOLD:]
        self.tokens += 1 if self._counts_deltas else max(1, round(len(text.encode()) / BYTES_PER_TOKEN))
        return piece


def _is_good_cut(last: str, first: str) -> bool:
    """Between two words of a sentence. After a sentence or a line, another sample may stop, or indent otherwise."""
    if first == " ":
        return last not in SENTENCE_ENDS and not last.isspace()
    return bool(UNSPACED.match(last) and UNSPACED.match(first))
