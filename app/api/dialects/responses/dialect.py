"""One request's translation, and the response object around its items."""

import time
from collections.abc import Iterable

from app.api.body import optional
from app.api.dialects.base import Dialect
from app.api.dialects.outcome import Conclusion, broken_answer, conclusion_of, spoken
from app.api.dialects.responses.compaction import compaction_item
from app.api.dialects.responses.echo import echoed
from app.api.dialects.responses.events import Events
from app.api.dialects.responses.input import InputReader
from app.api.dialects.responses.output import (
    INCOMPLETE_REASONS,
    REASONING,
    REFUSAL,
    SUMMARY,
    TEXT,
    call_item,
    is_raw_input,
    usage_of,
)
from app.api.dialects.responses.settings import generation_fields, refuse_storage
from app.api.dialects.responses.tools import Toolbox
from app.api.dialects.translation import chat_request, ends_in_prefill
from app.api.errors import OVERFLOW_CODE, ApiError
from engines.chat.answer import Answer, Delta, new_id
from engines.chat.json import Json


class ResponsesDialect(Dialect):
    def __init__(self, body: Json) -> None:
        refuse_storage(body)
        self._toolbox = Toolbox()
        self._toolbox.add(optional(body, "tools", list), "tools")
        history = InputReader(body, self._toolbox)
        self._compacts = history.wants_compaction
        fields = generation_fields(body)
        fields |= {"response_format": None} if self._compacts else self._toolbox.request_fields(body)
        super().__init__(chat_request(history.messages, fields, optional(body, "stream", bool)))
        self.unchecked_tools = self._toolbox.lenient_names()
        self.prefills = ends_in_prefill(self.request["messages"])
        reasoning = optional(body, "reasoning", dict) or {}
        self.thinks = optional(reasoning, "effort", str, "reasoning") != "none"
        # A client that asks for a summary shows only that, so the reasoning goes there.
        thinking = REASONING if optional(reasoning, "summary", str, "reasoning") in (None, "none") else SUMMARY
        self._voices = {"thinking": thinking, "text": TEXT, "refusal": REFUSAL}
        self._settings = echoed(body)
        self._id, self._created, self._events = new_id("resp_"), int(time.time()), Events()

    def streams_error(self, error: ApiError) -> bool:
        return error.code == OVERFLOW_CODE  # older Codex versions know it only inside response.failed

    def check(self, answer: Answer) -> None:
        self._outcome(answer)

    def _outcome(self, answer: Answer) -> Conclusion:
        return conclusion_of(answer, lambda call: is_raw_input(call, self._toolbox))

    def whole(self, answer: Answer) -> Json:
        self._say(answer.choices[0].pieces())
        return self._finished(answer)

    def opening(self) -> bytes:
        self._events.tell("created", response=self._response("in_progress"))
        return self.heartbeat()

    def output(self, pieces: list[Delta]) -> bytes:
        self._say(pieces)
        return self._events.take()

    def heartbeat(self) -> bytes:
        return self._lifecycle(self._response("in_progress"))  # a comment would not reset Codex's timer

    def ending(self, answer: Answer) -> bytes:
        return self._lifecycle(self._finished(answer))

    def failure(self, error: ApiError) -> bytes:
        """The open item is never told as done, or the client would keep it as part of the history."""
        told = {"code": error.code, "message": error.message, "type": error.kind, "param": error.param}
        return self._lifecycle(self._response("failed", output=self._events.items, error=told))

    def _say(self, pieces: Iterable[Delta]) -> None:
        if not self._compacts:
            for voice, text in spoken(pieces):
                self._events.say(self._voices[voice], text)

    def _finished(self, answer: Answer) -> Json:
        choice = answer.choices[0]
        cut_by, calls = self._outcome(answer)
        reason = INCOMPLETE_REASONS[cut_by] if cut_by else None
        status, usage = "incomplete" if reason else "completed", usage_of(answer, self.request)
        self._events.close("completed" if choice.tool_calls else status)
        if not self._compacts:
            for call in calls:
                self._events.add(call_item(call, self._toolbox))
        elif not reason:
            if not choice.text.strip():  # the client would throw its history away for nothing
                raise broken_answer("the model wrote no summary")
            self._events.add(compaction_item(choice.text))
        ending = {"incomplete_details": {"reason": reason}} if reason else {"completed_at": int(time.time())}
        return self._response(status, output=self._events.items, usage=usage, **ending)

    def _lifecycle(self, response: Json) -> bytes:
        self._events.tell(response["status"], response=response)
        return self._events.take()

    def _response(self, status: str, **known: object) -> Json:
        head = {"id": self._id, "object": "response", "created_at": self._created, "model": self.model}
        empty: Json = {"output": [], "error": None, "incomplete_details": None, "usage": None, "completed_at": None}
        return {**head, "status": status, **empty, **known, **self._settings}
