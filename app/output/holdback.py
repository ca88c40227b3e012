"""The last stage: which deltas may go to the client, so that another attempt could go on from exactly there.

- The text that has been sent always ends where one of the backend's deltas ended, as a model derails after a cut inside
  a token.
- The word after it is held back. That tells us the whitespace at the cut, and that more was to come.
- Whatever `feed` returns counts as delivered, so the caller must pass all of it on.
"""

import io

from app.output.continuation import UNSPACED_SCRIPT
from app.output.guards.loop import without_repeats
from app.output.stage import Ending, Stage, StageContext
from engines.chat.answer import CONTENT, Choice, Delivered, Delta, joined
from engines.chat.request import Endpoint

LONGEST_WORD = 32  # characters held back while no space comes
MOST_HELD = 512  # deltas
LONGEST_HOLD = 256  # the same, while the text ends in the start of a stop string
SENTENCE_ENDS = ".!?"
OPAQUE_OUTPUT = frozenset({"refusal", "audio", "function_call"})  # cannot be handed back as text
BYTES_PER_OUTPUT_TOKEN = 4


class Holdback(Stage):
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        request = context.request
        before = context.delivered
        # After reasoning alone, the answer starts again.
        self._before = before if before.text else Delivered(started=before.started)
        self._resumes = context.resumes and request.endpoint is Endpoint.CHAT and request.choices_asked == 1
        self._holds_a_word = self._resumes and context.continuable
        self._stops = request.stops
        self._text = io.StringIO(newline="")  # sent by this attempt
        self._reasoning = io.StringIO(newline="")
        self._tokens = 0
        self._is_at_a_cut = True
        self._tail = before.text[-LONGEST_HOLD:]
        self._held: list[Delta] = []

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return True

    def delivered(self, whole_text: str | None = None, *, is_spoiled: bool = False, period: int = 0) -> Delivered:
        """`whole_text` is the unsent rest of a text after which only a call was bad. `period` is a loop's."""
        before = self._before
        sent = self._text.getvalue()
        if before.needs_only_calls or not (self._tokens or before.text):
            return self._context.delivered
        may_go_on = self._resumes and not (is_spoiled and sent)
        needs_only_calls = may_go_on and whole_text is not None and bool(before.text or sent)
        rest = whole_text if needs_only_calls else joined(each for each in self._held if each.field == CONTENT)
        go_on_from = without_repeats(before.to_continue + sent, period) if period else before.to_continue + sent
        return Delivered(
            started=True,
            is_exact=needs_only_calls or (may_go_on and self._is_at_a_cut),
            needs_only_calls=needs_only_calls,
            text=before.text + sent,
            without_loops=go_on_from if period or before.without_loops else None,
            reasoning=before.reasoning + self._reasoning.getvalue(),
            next_text=rest or ("" if sent else before.next_text),
            tokens=before.tokens + self._tokens,
        )

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        if not self._request.streams:
            return []
        if self._context.holds_all:
            self._held += deltas
            return []
        ready: list[Delta] = []
        for delta in deltas:
            if delta.extra and not OPAQUE_OUTPUT.isdisjoint(delta.extra):
                self._resumes = False
            if delta.text and delta.field == CONTENT and self._holds_a_word:
                ready += self._hold(delta)
            else:
                self._is_at_a_cut &= delta.field != CONTENT or not delta.text
                ready.append(self._sent(delta))
        return ready

    def finish(self, choice: Choice) -> Ending:
        return Ending(self._held, choice)

    def _hold(self, delta: Delta) -> list[Delta]:
        held = self._held
        cut = 0 if delta.text.isspace() else len(held)
        while cut and held[cut - 1].text.isspace():
            cut -= 1
        held.append(delta)
        if len(held) > MOST_HELD:  # endless whitespace
            self._held = []
            self._is_at_a_cut = False
            return [self._sent(ready) for ready in held]
        if not cut:
            return []
        before = joined(held[:cut])
        after = joined(held[cut:])
        if len(before) < LONGEST_WORD and not _is_good_cut(before[-1], after[0]):
            return []
        splits_a_stop = bool(self._stops) and self._ends_in_start_of_stop(self._tail + before)
        if splits_a_stop and len(before) < LONGEST_HOLD:
            return []
        self._held = held[cut:]
        self._is_at_a_cut = not splits_a_stop
        return [self._sent(ready) for ready in held[:cut]]

    def _ends_in_start_of_stop(self, text: str) -> bool:
        """A backend looks for stop strings in its own output only, so none may lie across the cut."""
        return any(text.endswith(stop[:n]) for stop in self._stops for n in range(1, min(len(stop), len(text) + 1)))

    def _sent(self, delta: Delta) -> Delta:
        text = delta.text
        if delta.is_reasoning:
            self._reasoning.write(text)
        else:
            self._text.write(text)
            self._tail = (self._tail + text)[-LONGEST_HOLD:]
        self._tokens += (
            1 if self._context.wire.one_token_a_delta else max(1, round(len(text.encode()) / BYTES_PER_OUTPUT_TOKEN))
        )
        return delta


def _is_good_cut(last: str, first: str) -> bool:
    """Between two words of a sentence. After a sentence or a line, another sample may stop, or indent otherwise."""
    if first == " ":
        return last not in SENTENCE_ENDS and not last.isspace()
    return bool(UNSPACED_SCRIPT.match(last) and UNSPACED_SCRIPT.match(first))
