"""Decides which pieces may go to the client, so that another attempt could go on from exactly there. No I/O.

- The text that has been sent always ends where one of the backend's deltas ended, as a model derails after a cut inside
  a token.
- The word after it is held back. That tells us the whitespace at the cut, and that more was to come.
- Whatever `take` returns counts as delivered, so the caller must pass all of it on.
"""

import io
import re
from collections.abc import Sequence

from engines.chat.answer import Delivered, Delta, joined
from engines.inference.contract import Engine

LONGEST_WORD = 32  # characters held back while no space comes
MOST_HELD = 512  # deltas
LONGEST_HOLD = 256  # the same, while the text ends in the start of a stop string
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese have no spaces between words.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
SENTENCE_ENDS = ".!?"
OPAQUE_OUTPUT = frozenset({"refusal", "audio", "function_call"})  # cannot be handed back as text
BYTES_PER_TOKEN = 4


class Holdback:
    """For one attempt. It continues the text that was delivered before, if any, and else starts the answer again."""

    def __init__(self, before: Delivered, engine: Engine, *, holds: bool = True, stops: Sequence[str] = ()) -> None:
        self._before = before = before if before.text else Delivered(before.started)
        self._holds, self._stops, self._counts_deltas = holds, stops, engine.one_token_a_delta
        self._text, self._reasoning = io.StringIO(newline=""), io.StringIO(newline="")  # sent by this attempt
        self._tokens = 0
        self._is_exact = True
        self._tail = before.text[-LONGEST_HOLD:]
        self.held: list[Delta] = []

    @property
    def delivered(self) -> Delivered:
        before = self._before
        return Delivered(
            started=before.started or self._tokens > 0,
            is_exact=self._is_exact,
            text=before.text + self._text.getvalue(),
            reasoning=before.reasoning + self._reasoning.getvalue(),
            next_text=joined(self.held) or before.next_text,
            tokens=before.tokens + self._tokens,
        )

    def take(self, pieces: list[Delta]) -> list[Delta]:
        """Those that go to the client now."""
        ready: list[Delta] = []
        for piece in pieces:
            if piece.is_reasoning:
                ready.append(self._sent(piece))
            elif piece.text and self._holds:
                ready += self._hold(piece)
            else:
                self._is_exact &= not piece.text and OPAQUE_OUTPUT.isdisjoint(piece.extra or ())
                ready.append(self._sent(piece))
        return ready

    def _hold(self, piece: Delta) -> list[Delta]:
        held = self.held
        cut = 0 if piece.text.isspace() else len(held)
        while cut and held[cut - 1].text.isspace():
            cut -= 1
        held.append(piece)
        if len(held) > MOST_HELD:  # endless whitespace
            self.held, self._is_exact = [], False
            return [self._sent(ready) for ready in held]
        if not cut:
            return []
        before, after = joined(held[:cut]), joined(held[cut:])
        if len(before) < LONGEST_WORD and not _is_good_cut(before[-1], after[0]):
            return []
        splits_a_stop = bool(self._stops) and self._ends_in_start_of_stop(self._tail + before)
        if splits_a_stop and len(before) < LONGEST_HOLD:
            return []
        self.held, self._is_exact = held[cut:], not splits_a_stop
        return [self._sent(ready) for ready in held[:cut]]

    def _ends_in_start_of_stop(self, text: str) -> bool:
        """A backend looks for stop strings in its own output only, so none may lie across the cut."""
        return any(text.endswith(stop[:n]) for stop in self._stops for n in range(1, min(len(stop), len(text) + 1)))

    def _sent(self, piece: Delta) -> Delta:
        text = piece.text
        if piece.is_reasoning:
            self._reasoning.write(text)
        else:
            self._text.write(text)
            self._tail = (self._tail + text)[-LONGEST_HOLD:]
        self._tokens += 1 if self._counts_deltas else max(1, round(len(text.encode()) / BYTES_PER_TOKEN))
        return piece


def _is_good_cut(last: str, first: str) -> bool:
    """Between two words of a sentence. After a sentence or a line, another sample may stop, or indent otherwise."""
    if first == " ":
        return last not in SENTENCE_ENDS and not last.isspace()
    return bool(UNSPACED.match(last) and UNSPACED.match(first))
