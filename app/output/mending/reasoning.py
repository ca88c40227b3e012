"""Moves reasoning that an engine left in the text to where the client's dialect has it."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from app.output.call_formats.quoting import is_quoted
from app.output.held import Held
from app.output.json_text import JSON_OPENINGS
from app.output.markers import BY_OPENER, LEADS, LONE_CLOSERS, OPENINGS, THINKING, is_introduced
from app.output.stage import Ending, Mending, Stage, StageContext
from engines.chat.answer import CONTENT, CUT_SHORT, Choice, Delta, joined
from engines.chat.messages import REASONING_FIELDS

LONE_CLOSER = re.compile(rf"(?<![ |-])(?:{'|'.join(map(re.escape, LONE_CLOSERS))})")
GOES_ON_AS_A_SENTENCE = re.compile(r"""\s+[a-z]|[ ]*[,.:;)`'"–—]|[ ]+\(""")
OPENING_QUOTE = r"""[\s(\[{=,][`'"]"""
SURELY_A_THOUGHT = 200  # characters on the opener's own line
MOST_SPACE = 256  # characters, before a marker

Reader = Callable[[bool], list[Delta]]  # takes whether the answer has ended


class MarkedReasoning(Stage):
    """It reads in states. Each takes what it can of the held text, and names the next."""

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._held = Held()
        self._read: Reader | None = self._at_the_start
        self._markers = THINKING[0]
        self._last = " "  # two characters of the reasoning
        self._choice = Choice()  # once it has ended

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        request = context.request
        wants_it_raw = request.body.get("reasoning_format") in ("none", "deepseek-legacy", "raw")
        return request.is_guarded and not (wants_it_raw or request.prefill or context.delivered.to_continue)

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        ready = []
        for delta in deltas:
            if self.is_transparent or delta.field != CONTENT:
                ready.append(delta)
            else:
                self._held.add(delta)
                ready += self._advance(has_ended=False)
        return ready

    def finish(self, choice: Choice) -> Ending:
        self._choice = choice
        return Ending(self._advance(has_ended=True), choice)

    def _advance(self, *, has_ended: bool) -> list[Delta]:
        ready: list[Delta] = []
        state = None
        while self._read and self._read != state:
            state = self._read
            ready += state(has_ended)
        if not self._read:
            self.is_transparent = True
            ready += self._held.take()
        return ready

    def _at_the_start(self, has_ended: bool) -> list[Delta]:
        text = self._held.text
        start = text.lstrip()
        is_near = len(text) - len(start) <= MOST_SPACE
        marker = next(filter(start.startswith, OPENINGS), None) if is_near else None
        if not (marker or has_ended) and is_near and any(each.startswith(start) for each in OPENINGS):
            return []
        if marker in BY_OPENER and not self._context.prompt_holds(marker):
            self._markers = BY_OPENER[marker]
            self._read = self._after_the_opener
        elif marker and marker not in BY_OPENER and not self._context.prompt_holds(marker):
            self._read = self._after_a_stray_marker
        elif self._sends_nothing_yet(start):
            self._read = self._before_a_lone_closer
        else:
            self._read = None
        return []

    def _sends_nothing_yet(self, start: str) -> bool:
        if self._request.wants_json:
            return not start.startswith(JSON_OPENINGS)
        return not self._request.streams or self._context.holds_all

    def _after_a_stray_marker(self, has_ended: bool) -> list[Delta]:
        text = self._held.text
        rest = text.lstrip().removeprefix(next(filter(text.lstrip().startswith, OPENINGS)))
        if not (rest[:MOST_SPACE].strip() or has_ended or len(rest) > MOST_SPACE):
            return []
        if _is_in_a_sentence("", rest[:MOST_SPACE]) or not (rest[:MOST_SPACE].strip() or self._choice.tool_calls):
            self._read = None
            return []
        return self._drop_up_to_the_text(len(text) - len(rest))

    def _after_the_opener(self, has_ended: bool) -> list[Delta]:
        """On a line of its own it is a marker. Otherwise it may be the first word of a sentence about it."""
        text = self._held.text
        rest = text.lstrip().removeprefix(self._markers.opener)
        _, closer, after = rest[:SURELY_A_THOUGHT].partition(self._markers.closer)
        is_sure = rest.startswith("\n") or (not closer and len(rest) >= SURELY_A_THOUGHT)
        after = rest[rest.index(closer) + len(closer) :][:2] if closer else after
        is_prose = GOES_ON_AS_A_SENTENCE.match(rest[:2]) or (after[:1] != "\n" and GOES_ON_AS_A_SENTENCE.match(after))
        if not rest.startswith("\n") and is_prose:
            self._read = None
        elif is_sure or len(after) == 2 or (has_ended and (after or self._choice.whole_calls or self._is_cut())):
            self._context.note_mending(Mending.REASONING)
            self._read = self._in_the_reasoning
            return self._held.drop(len(text) - len(rest))
        elif has_ended:
            self._read = None
        return []

    def _is_cut(self) -> bool:
        return self._choice.finish_reason in CUT_SHORT

    def _in_the_reasoning(self, has_ended: bool) -> list[Delta]:
        closer = self._markers.closer
        text = self._held.text
        unquoted = re.compile(f"(?<!{OPENING_QUOTE}){re.escape(closer)}")
        if found := unquoted.search(self._last + text, len(self._last)):
            thought = self._reasoning(found.start() - len(self._last))
            return thought + self._drop_up_to_the_text(len(closer))
        unsure = next((size for size in range(len(closer) - 1, 0, -1) if text.endswith(closer[:size])), 0)
        return self._reasoning(len(text) - (0 if has_ended else unsure))

    def _reasoning(self, size: int) -> list[Delta]:
        thought = [replace(each, field=REASONING_FIELDS[0]) for each in self._held.take(size)]
        self._last = (self._last + joined(thought))[-2:]
        return thought

    def _drop_up_to_the_text(self, size: int) -> list[Delta]:
        self._context.note_mending(Mending.REASONING)
        self._read = self._before_the_text
        return self._held.drop(size)

    def _before_the_text(self, has_ended: bool) -> list[Delta]:
        """Blank lines and the family's lead go. The first line's own indent stays."""
        text = self._held.text
        start = text.lstrip()
        space = text[: len(text) - len(start)]
        lead = next(filter(start.startswith, LEADS), "")
        if not (lead or has_ended or len(space) > MOST_SPACE) and any(each.startswith(start) for each in LEADS):
            return []
        self._read = None
        return self._held.drop(len(space + lead) if lead else space[:MOST_SPACE].rfind("\n") + 1)

    def _before_a_lone_closer(self, has_ended: bool) -> list[Delta]:
        """Some templates write the opener themselves, at the end of the prompt."""
        if not has_ended:
            return []
        self._read = None
        text = self._held.text
        if not (found := LONE_CLOSER.search(text)):
            return []
        before = text[: found.start()]
        after = text[found.end() :]
        is_prose = is_introduced(before) or _is_in_a_sentence(before, after)
        ends_the_answer = not (after.strip() or self._choice.tool_calls)
        is_paired = any(each.opener in before for each in THINKING)
        if is_prose or ends_the_answer or is_paired or is_quoted(before) or self._context.prompt_holds(found[0]):
            return []
        return self._reasoning(len(before)) + self._drop_up_to_the_text(len(found[0]))


def _is_in_a_sentence(before: str, after: str) -> bool:
    """After a whole sentence and a blank line, an answer may begin in lower case."""
    is_apart = after.startswith("\n\n") and before.rstrip()[-1:] in ("", *".!?。")
    return bool(GOES_ON_AS_A_SENTENCE.match(after)) and not is_apart
