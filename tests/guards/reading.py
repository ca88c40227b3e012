"""Runs an answer through all the guards, as one attempt does."""

from dataclasses import replace

from app.output.guards.base import InvalidAnswer
from app.output.guards.chain import Guards
from engines.chat.answer import Answer, Choice, Delta, joined
from tests.support.chat import chat_request


class Reading:
    """`flaw` is the fault that was raised, and `borne` the one that came with a usable answer."""

    def __init__(self, text, question="Go on.", finish="stop", size=5, field="content", calls=(), **fields):
        messages = fields.pop("messages", [{"role": "user", "content": question}])
        guards = Guards(replace(chat_request(messages, **fields), guards=True))
        parts = [text[i : i + size] for i in range(0, len(text), size)] if isinstance(text, str) else text
        said = {"text" if field == "content" else "reasoning": "".join(parts)}
        self.early, self.read, self.flaw, self.borne, self.sent = [], 0, None, None, ""
        try:
            for part in parts:
                self.read += len(part)
                self.early += guards.take([Delta(part, field)])
            guards.take_arguments((0, call["function"]["arguments"]) for call in calls)
            rest, answer, borne = guards.finish(Answer([Choice(**said, tool_calls=list(calls), finish_reason=finish)]))
        except InvalidAnswer as flaw:
            self.flaw = flaw.failure.fault
        else:
            self.sent, self.choice, self.borne = (
                joined(self.early + rest),
                answer.choices[0],
                borne and borne.failure.fault,
            )
        self.early = joined(self.early)
