"""One Messages request: its whole reply, or the events of its stream."""

from app.api.dialects.base import Dialect
from app.api.dialects.messages.answer import BLOCK_TYPES, error_of, prose_block, stop_of, tool_block, usage, usage_of
from app.api.dialects.messages.request import to_chat, wants_thinking
from app.api.dialects.outcome import conclusion_of, spoken
from app.api.dialects.translation import ends_in_prefill, named_event
from app.api.errors import ApiError
from engines.chat.answer import Answer, Delta, new_id
from engines.chat.json import Json, as_json


class MessagesDialect(Dialect):
    def __init__(self, body: Json) -> None:
        super().__init__(to_chat(body))
        self.thinks = wants_thinking(body)
        self.prefills = ends_in_prefill(self.request["messages"])
        self._id = new_id("msg_")
        self._index = -1  # of the latest block
        self._open = ""  # its type, until it is stopped

    @staticmethod
    def error_body(error: ApiError) -> Json:
        return error_of(error)

    def check(self, answer: Answer) -> None:
        conclusion_of(answer)

    def whole(self, answer: Answer) -> Json:
        choice, outcome = answer.choices[0], conclusion_of(answer)
        content = [prose_block(BLOCK_TYPES[voice], text) for voice, text in spoken(choice.pieces())]
        content += map(tool_block, outcome.calls)
        return self._message(content, stop_of(outcome, choice, self.request), usage_of(answer, self.request))

    def opening(self) -> bytes:
        message = self._message([], {"stop_reason": None, "stop_sequence": None}, usage())
        return named_event({"type": "message_start", "message": message})

    def output(self, pieces: list[Delta]) -> bytes:
        events = []
        for voice, text in spoken(pieces):
            kind = BLOCK_TYPES[voice]
            if kind != self._open:
                events += [self._stop_block(), self._start_block(prose_block(kind, ""))]
            events.append(self._delta({"type": f"{kind}_delta", kind: text}))
        return b"".join(events)

    def heartbeat(self) -> bytes:
        return named_event({"type": "ping"})

    def ending(self, answer: Answer) -> bytes:
        outcome, events = conclusion_of(answer), []
        for call in map(tool_block, outcome.calls):
            events += [self._stop_block(), self._start_block({**call, "input": {}})]
            events.append(self._delta({"type": "input_json_delta", "partial_json": as_json(call["input"])}))
        stop = stop_of(outcome, answer.choices[0], self.request)
        end = {"type": "message_delta", "delta": stop, "usage": usage_of(answer, self.request)}
        return b"".join([*events, self._stop_block(), named_event(end), named_event({"type": "message_stop"})])

    def failure(self, error: ApiError) -> bytes:
        return named_event(error_of(error))  # the block stays open: Claude Code does not retry after a finished one

    def _message(self, content: list[Json], stop: Json, used: Json) -> Json:
        envelope = {"id": self._id, "type": "message", "role": "assistant", "model": self.model}
        return {**envelope, "content": content, **stop, "usage": used}

    def _start_block(self, block: Json) -> bytes:
        self._index, self._open = self._index + 1, block["type"]
        return named_event({"type": "content_block_start", "index": self._index, "content_block": block})

    def _delta(self, delta: Json) -> bytes:
        return named_event({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _stop_block(self) -> bytes:
        was_open, self._open = self._open, ""
        return named_event({"type": "content_block_stop", "index": self._index}) if was_open else b""
