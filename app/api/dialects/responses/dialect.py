"""One request's translation, and the response object around its items."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from app.api.body import optional
from app.api.dialects.base import Dialect, broken_answer, calls_in, spoken
from app.api.dialects.responses.input import InputReader, as_stored, compaction_item, input_items
from app.api.dialects.responses.output import (
    INCOMPLETE_REASONS,
    REASONING,
    REFUSAL,
    SUMMARY,
    TEXT,
    Events,
    call_item,
    usage_of,
)
from app.api.dialects.responses.settings import echoed, generation_fields, refuse_storage
from app.api.dialects.responses.tools import Toolbox
from app.api.dialects.translation import chat_request, ends_in_prefill
from app.api.errors import OVERFLOW_CODE, ApiError
from engines.chat.answer import Answer, Delta, new_id
from engines.chat.json import Json
from engines.chat.request import Request

Save = Callable[[Json, list[Json]], Awaitable[None]]  # takes a response, and its input


class ResponsesDialect(Dialect):
    def __init__(self, body: Json, earlier: Sequence[Json] = (), save: Save | None = None) -> None:
        """`earlier` has the items that it inherits. With no `save`, nothing is stored."""
        refuse_storage(body)
        self._toolbox = Toolbox()
        self._toolbox.add(optional(body, "tools", list), "tools")
        history = InputReader(body, earlier, self._toolbox)
        body = body | {name: (optional(body, name, dict) or {}) | its for name, its in history.settings.items()}
        self._compacts = history.wants_compaction
        fields = generation_fields(body)
        fields |= {"response_format": None} if self._compacts else self._toolbox.request_fields(body)
        super().__init__(chat_request(history.messages, fields, optional(body, "stream", bool)))
        reasoning = optional(body, "reasoning", dict) or {}
        self._thinks = optional(reasoning, "effort", str, "reasoning") != "none"
        # A client that asks for a summary shows only that, so the reasoning goes there.
        thinking = REASONING if optional(reasoning, "summary", str, "reasoning") in (None, "none") else SUMMARY
        self._voices = {"thinking": thinking, "text": TEXT, "refusal": REFUSAL}
        self._settings = echoed(body) | {"store": bool(save)}
        self._stem = new_id("")
        self._save = save
        self._input = input_items(body)
        self._final: Json = {}
        self._created = int(time.time())
        self._events = Events(self._stem)

    def streams_error(self, error: ApiError) -> bool:
        return error.code == OVERFLOW_CODE  # older Codex versions know it only inside response.failed

    def as_request(self, *, streams: bool) -> Request:
        return replace(
            super().as_request(streams=streams),
            holds=self._compacts,
            thinks=self._thinks,
            prefills=ends_in_prefill(self.request["messages"]),
            parses_calls=True,
            text_tools=self._toolbox.custom_names(),
            tool_aliases=self._toolbox.aliases(),
        )

    def whole(self, answer: Answer) -> Json:
        self._say(answer.choices[0].deltas())
        return self._finished(answer)

    def opening(self) -> bytes:
        self._events.tell("created", response=self._response("in_progress"))
        return self.heartbeat()

    def output(self, deltas: list[Delta]) -> bytes:
        self._say(deltas)
        return self._events.take()

    def heartbeat(self) -> bytes:
        return self._lifecycle(self._response("in_progress"))  # a comment would not reset Codex's timer

    def ending(self, answer: Answer) -> bytes:
        return self._lifecycle(self._finished(answer))

    async def before_last_write(self) -> None:
        if self._save:
            await self._save(self._final, as_stored(self._input, self._stem))

    def failure(self, error: ApiError) -> bytes:
        """The open item is never told as done, or the client would keep it as part of the history."""
        told = {"code": error.code, "message": error.message, "type": error.kind, "param": error.param}
        return self._lifecycle(self._response("failed", output=self._events.items, error=told))

    def _say(self, deltas: Iterable[Delta]) -> None:
        if not self._compacts:
            for voice, text in spoken(deltas):
                self._events.say(self._voices[voice], text)

    def _finished(self, answer: Answer) -> Json:
        choice = answer.choices[0]
        reason = INCOMPLETE_REASONS.get(choice.finish_reason)
        status = "incomplete" if reason else "completed"
        usage = usage_of(answer, self.request)
        self._events.close("completed" if choice.tool_calls else status)
        if not self._compacts:
            for call in calls_in(choice):
                self._events.add(call_item(call, self._toolbox))
        elif not reason:
            if not choice.text.strip():  # the client would throw its history away for nothing
                raise broken_answer("the model wrote no summary")
            self._events.add(compaction_item(choice.text))
        ending = {"incomplete_details": {"reason": reason}} if reason else {"completed_at": int(time.time())}
        self._final = self._response(status, output=self._events.items, usage=usage, **ending)
        return self._final

    def _lifecycle(self, response: Json) -> bytes:
        self._events.tell(response["status"], response=response)
        return self._events.take()

    def _response(self, status: str, **known: object) -> Json:
        head = {"id": f"resp_{self._stem}", "object": "response", "created_at": self._created, "model": self.model}
        empty: Json = {"output": [], "error": None, "incomplete_details": None, "usage": None, "completed_at": None}
        return {**head, "status": status, **empty, **known, **self._settings}
