"""The way from one attempt's pieces to the client. No I/O.

Pieces pass three stages, and each may hold some back: the continuation, where this attempt goes on from earlier text;
the guards; and the holdback, which keeps a place that the next attempt could go on from.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from app.output.continuation import Continuation, Junction, PrefillJoin
from app.output.guards.base import InvalidAnswer
from app.output.guards.chain import Guards
from app.output.holdback import Holdback
from app.upstream.limits import filled_window, with_true_finish
from app.upstream.payload import UpstreamRequest
from classifier import Fault
from engines.chat.answer import Answer, Delivered, Delta, Relayed
from engines.chat.json import Json
from engines.chat.request import Endpoint

MAX_STOPS = 64


@dataclass(frozen=True, slots=True)
class AttemptCompleted:
    answer: Answer | Relayed
    unsent: list[Delta]  # the end of the text, which a streaming client has not been sent
    flaw: InvalidAnswer | None = None  # it calls for another attempt, though this answer may serve
    has_rescued_call: bool = False
    usage: Json | None = None  # of this attempt alone, as the backend told it


class Output:
    def __init__(self, dispatch: UpstreamRequest) -> None:
        request, before = dispatch.request, dispatch.delivered
        self._dispatch, self._before = dispatch, before
        cut = Junction(request.prefill, before.text, before.next_text, request.wants_json)
        self._continuation = Continuation(cut, dispatch.engine.drops_leading_space) if before.text else None
        self._join = _join_for(dispatch)
        self._guards = Guards(request, before.text)
        self._holdback = _holdback_for(dispatch)
        self._sends = request.streams and not dispatch.holds_all
        self._held: list[Delta] = []  # under `holds_all`
        self._has_sent = False

    @property
    def delivered(self) -> Delivered:
        if self._holdback:
            return self._holdback.delivered
        return Delivered(started=True, is_exact=False) if self._has_sent else self._before

    def take(self, pieces: list[Delta], arguments: Iterable[tuple[int, str]] = ()) -> list[Delta]:
        """Those that go to the client now. Raises Broken."""
        pieces = self._join.take(pieces) if self._join else pieces
        pieces = self._guards.take(self._continuation.take(pieces) if self._continuation else pieces)
        self._guards.take_arguments(arguments)
        if not (pieces and self._sends):
            self._held += pieces if self._dispatch.request.streams else ()
            return []
        self._has_sent = True
        return self._holdback.take(pieces) if self._holdback else pieces

    def finish(self, answer: Answer, whole_reply: bool = False) -> AttemptCompleted:
        """Nothing here counts as delivered, as it may never be sent. A `whole_reply` has not been through `take`."""
        request, unread = self._dispatch.request, answer.choices if whole_reply else []
        last = [piece for choice in unread for piece in choice.pieces()]
        if self._join:
            last, answer = self._join.take(last), self._join.finish(answer)
        if self._continuation:
            last = self._continuation.take(last) + self._continuation.finish(answer.choices[0])
            answer = self._with_first_half(answer, self._continuation.text)
        passed = self._guards.take(last)
        self._guards.take_arguments((c.index, call["function"]["arguments"]) for c in unread for call in c.tool_calls)
        released, guarded, flaw = self._guards.finish(with_true_finish(answer, self._dispatch))
        if request.check:
            request.check(guarded)
        if request.is_guarded and filled_window(guarded, self._dispatch):
            flaw = InvalidAnswer(Fault.WINDOW_FULL, "the answer stopped at the end of the window")
        unsent = [*self._held, *(self._holdback.held if self._holdback else ()), *passed, *released]
        is_rescued = bool(guarded.choices[0].tool_calls) and not answer.choices[0].tool_calls
        return AttemptCompleted(guarded, unsent if request.streams else [], flaw, is_rescued)

    def _with_first_half(self, answer: Answer, rest: str) -> Answer:
        before, choice, limit = self._before, answer.choices[0], self._dispatch.request.asked_output
        choice = replace(choice, text=before.text + rest, reasoning=before.reasoning + choice.reasoning)
        answer = replace(answer, choices=[choice]).with_more_tokens(prompt=-before.tokens, completion=before.tokens)
        # The first half's count is only an estimate.
        return answer.with_more_tokens(completion=min(0, limit - answer.output_tokens)) if limit else answer


def _join_for(dispatch: UpstreamRequest) -> PrefillJoin | None:
    """None where no space is lost, or the continuation puts it back."""
    request = dispatch.request
    goes_on = request.prefills and dispatch.info.continues and not (dispatch.delivered.text or request.wants_json)
    return PrefillJoin(request.prefill) if goes_on and dispatch.engine.drops_leading_space else None


def _holdback_for(dispatch: UpstreamRequest) -> Holdback | None:
    """None where nothing is sent early, or nothing may follow the client's first output."""
    request, stop = dispatch.request, dispatch.request.body.get("stop")
    is_one_chat = request.endpoint is Endpoint.CHAT and request.choices_asked == 1
    if not (dispatch.resumes and request.streams and is_one_chat) or dispatch.holds_all:
        return None
    stops = [each for each in (stop if isinstance(stop, list) else [stop])[:MAX_STOPS] if isinstance(each, str)]
    return Holdback(dispatch.delivered, dispatch.engine, holds=dispatch.continuable, stops=stops)
