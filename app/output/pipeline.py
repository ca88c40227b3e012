"""The way from one attempt's deltas to the client: one list of stages, which may hold, change or refuse them."""

import contextlib
import io
import itertools
import operator
from dataclasses import dataclass

from msgspec.structs import replace

from app.output.continuation import AddedText, CallsOnly, Continuation, PrefillSpace, SecondStart
from app.output.guards.calls import CallGuard, ToolChoiceGuard
from app.output.guards.empty import EmptyGuard
from app.output.guards.garbage import GarbageGuard
from app.output.guards.json_format import JsonGuard
from app.output.guards.loop import LoopGuard
from app.output.guards.text_calls import TextCallGuard
from app.output.holdback import Holdback
from app.output.limits import if_prompt_was_cut, if_window_is_full, with_true_finish
from app.output.mending.calls import CallMending
from app.output.mending.end_of_turn import EndOfTurn
from app.output.mending.json_value import JsonValue
from app.output.mending.reasoning import MarkedReasoning
from app.output.mending.repeated_reasoning import RepeatedReasoning
from app.output.stage import Ending, InvalidAnswer, Mending, Stage, StageContext, gravest
from classifier import Fault, UpstreamError
from engines.chat.answer import CALL, CONTENT, Answer, Choice, Delivered, Delta, Relayed, joined
from engines.chat.complaint import UNREADABLE_CALL, Complaint


class Assembly(Stage):
    """Gives the choice the text that has come through the stages before it, after that of earlier attempts."""

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._text = io.StringIO(newline="")
        self._reasoning = io.StringIO(newline="")
        if context.delivered.text:
            self._text.write(context.delivered.text)
            self._reasoning.write(context.delivered.reasoning)

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return True

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        for delta in deltas:
            (self._text if delta.field == CONTENT else self._reasoning).write(delta.text)
        return deltas

    def finish(self, choice: Choice) -> Ending:
        text = self._text.getvalue()
        reasoning = self._reasoning.getvalue()
        if self._context.wire.strips_whole_replies and self._request.messages and not self._request.body.get("stream"):
            return Ending([], replace(choice, text=text.strip(), reasoning=reasoning.strip()))
        return Ending([], replace(choice, text=text, reasoning=reasoning))


# In the order in which deltas pass them. Each reads the answer as those before it have left it.
STAGES: tuple[type[Stage], ...] = (
    RepeatedReasoning,
    PrefillSpace,
    Continuation,
    SecondStart,
    GarbageGuard,
    EndOfTurn,
    LoopGuard,
    MarkedReasoning,
    TextCallGuard,
    CallMending,
    AddedText,
    CallsOnly,
    JsonValue,
    ToolChoiceGuard,
    EmptyGuard,
    CallGuard,
    Assembly,
    JsonGuard,
    Holdback,
)


@dataclass(frozen=True, slots=True)
class Finished:
    answer: Answer | Relayed
    unsent: list[Delta]  # the end of the text, which a streaming client has not been sent
    has_rescued_call: bool = False
    mended: tuple[str, ...] = ()


class Pipeline:
    def __init__(self, context: StageContext) -> None:
        self._context = context
        self._kinds = [kind for kind in STAGES if kind.applies_to(context)]
        self._chains: dict[int, list[Stage]] = {}  # by choice
        self._may_stop: list[Stage] = []
        self._whole_text: str | None = None  # the unsent end of a text after which only a call was bad
        self.best_effort: Finished | None = None  # an invalid answer that the client could still use
        self.complaint: tuple[Choice, Complaint] | None = None  # what the model wrote, and what to tell it

    @property
    def stops_the_box(self) -> bool:
        return any(stage.stops_the_box for stage in self._may_stop)

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        """Gives those that go to the client now. They count as delivered, so the caller must pass all of them on."""
        if len(deltas) == 1 and deltas[0].field != CALL:  # as in nearly every read of a stream
            for stage in self._chains.get(deltas[0].index) or self._chain(deltas[0].index):
                if not (stage.is_transparent or (deltas := stage.feed(deltas))):
                    break
            return deltas
        # All are checked first, so that a stage which raises does so before any of them counts as delivered.
        return [delta for index, checked in self._checked(deltas) for delta in self._chains[index][-1].feed(checked)]

    def finish(self, deltas: list[Delta], answer: Answer) -> Finished:
        """Takes the last deltas too.

        Nothing here counts as delivered, as it may never be sent. Raises InvalidAnswer.
        """
        checked = self._checked(deltas)
        told = with_true_finish(answer, self._context)
        if told is not answer:
            self._context.note_mending(Mending.FINISH_REASON)
        endings = [
            self._finish(choice, [each for index, run in checked if index == choice.index for each in run])
            for choice in told.choices
        ]
        choices = [ending.choice for ending in endings]
        whole = answer if choices == answer.choices else replace(answer, choices=choices, original=None)
        whole = _with_earlier_usage(whole, self._context)
        unsent = [delta for ending in endings for delta in ending.deltas] if self._context.request.streams else []
        has_rescued_call = bool(choices[0].tool_calls) and not answer.choices[0].tool_calls
        finished = Finished(whole, unsent, has_rescued_call, tuple(self._context.mended))
        by_counts = (if_prompt_was_cut(answer, self._context), if_window_is_full(whole, self._context))
        invalid = gravest([*by_counts, *(ending.invalid for ending in endings)])
        if invalid is None:
            return finished
        if invalid.complaint and len(choices) == 1:
            has_lost_its_call = invalid.complaint.problem == UNREADABLE_CALL and not choices[0].tool_calls
            said = answer.choices[0] if has_lost_its_call else choices[0]
            is_begun = any(last["role"] == "assistant" for last in self._context.request.messages[-1:])
            # A model that is corrected tends to speak of it, to a user who has seen nothing.
            text_before = said.text if invalid.is_usable and invalid.complaint.call else None
            self.complaint = said, invalid.complaint._replace(can_be_told=not is_begun, text_before=text_before)
        self.best_effort = finished if invalid.is_usable else None
        if invalid.failure.fault is Fault.BAD_CALL:
            self._whole_text = joined(each for each in unsent if each.field == CONTENT).removesuffix(invalid.call_text)
        raise invalid

    def end_in_a_bad_call(self) -> None:
        """The engine itself could not read the model's call, so the text before it is whole."""
        with contextlib.suppress(UpstreamError):
            ending = self._finish(Choice(finish_reason="stop"), [])
            if not ending.invalid:
                self._whole_text = joined(each for each in ending.deltas if each.field == CONTENT)

    def delivered_after(self, error: UpstreamError) -> Delivered:
        """What the client has, of this attempt and of those before, now that it has failed."""
        holdbacks = (stage for chain in self._chains.values() for stage in chain if isinstance(stage, Holdback))
        is_spoiled = isinstance(error, InvalidAnswer) and error.spoils_text
        period = error.period if isinstance(error, InvalidAnswer) else 0
        found = (holdback.delivered(self._whole_text, is_spoiled=is_spoiled, period=period) for holdback in holdbacks)
        return next((delivered for delivered in found if delivered.started), self._context.delivered)

    def _checked(self, deltas: list[Delta]) -> list[tuple[int, list[Delta]]]:
        """Passes the deltas through all but the holdback, in runs of one choice."""
        runs = []
        for (index, kind), run in itertools.groupby(deltas, operator.attrgetter("index", "field")):
            passing = self._coalesced(list(run))
            is_call = kind == CALL
            for stage in (self._chains.get(index) or self._chain(index))[:-1]:
                if is_call:
                    stage.feed_call(joined(passing))
                elif not (stage.is_transparent or (passing := stage.feed(passing))):
                    break
            if passing and not is_call:
                runs.append((index, passing))
        return runs

    def _coalesced(self, run: list[Delta]) -> list[Delta]:
        """Where the client does not stream, the places between deltas mean nothing."""
        if self._context.request.streams or len(run) == 1 or any(delta.extra for delta in run):
            return run
        return [Delta(joined(run), run[0].field, run[0].index)]

    def _finish(self, choice: Choice, checked: list[Delta]) -> Ending:
        *stages, holdback = self._chain(choice.index)
        deltas: list[Delta] = []
        found = []
        for stage in stages:
            passed = stage.feed(deltas) if deltas and not stage.is_transparent else deltas
            held, choice, invalid = stage.finish(choice)
            deltas = passed + held
            found.append(invalid)
        return Ending([*holdback.finish(choice).deltas, *checked, *deltas], choice, gravest(found))

    def _chain(self, index: int) -> list[Stage]:
        if index not in self._chains:
            self._chains[index] = [kind(self._context) for kind in self._kinds]
            if self._context.request.choices_asked == 1:
                self._may_stop += (stage for stage in self._chains[index] if isinstance(stage, EndOfTurn | JsonValue))
        return self._chains[index]


def _with_earlier_usage(answer: Answer, context: StageContext) -> Answer:
    """The client knows the answer's first part as output. A continuation's backend has counted it as prompt."""
    delivered = context.delivered
    if not delivered.text:
        return answer
    earlier = delivered.tokens
    limit = context.request.asked_output
    answer = answer.with_more_tokens(prompt=-earlier if delivered.to_continue else 0, completion=earlier)
    # The first part's count is only an estimate.
    return answer.with_more_tokens(completion=min(0, limit - answer.output_tokens)) if limit else answer
