"""Runs an answer through all the guards, as one attempt does."""

from dataclasses import replace

from app.output.pipeline import Pipeline
from app.output.stage import InvalidAnswer, StageContext
from engines.chat.answer import Answer, Choice, Delta, joined
from tests.support.chat import chat_request


class Reading:
    """`flaw` is the fault that was raised, and `borne` the one that came with a usable answer."""

    def __init__(self, text, question="Go on.", finish="stop", size=5, field="content", calls=(), **fields):
        messages = fields.pop("messages", [{"role": "user", "content": question}])
        request = replace(chat_request(messages, **{"stream": True} | fields), guards=True)
        pipeline = Pipeline(StageContext(request))
        parts = [text[i : i + size] for i in range(0, len(text), size)] if isinstance(text, str) else text
        said = {"text" if field == "content" else "reasoning": "".join(parts)}
        choice = Choice(**said, tool_calls=list(calls), finish_reason=finish)
        self.early, self.read, self.flaw, self.borne, self.sent = "", 0, None, None, ""
        try:
            for part in parts:
                self.read += len(part)
                self.early += joined(pipeline.feed([Delta(part, field)]))
            finished = pipeline.finish(list(choice.call_deltas()), Answer([choice]))
        except InvalidAnswer as invalid:
            finished = pipeline.best_effort
            setattr(self, "borne" if finished else "flaw", invalid.failure.fault)
        if finished:
            self.sent = self.early + joined(finished.unsent)
            self.mended = finished.mended
            self.choice = finished.answer.choices[0]
