"""One chat request, made straight to the ASGI app by a client that may stop reading or hang up."""

import asyncio
import json

TURNS = {"small": 0, "medium": 6, "large": 16}  # of about 400 tokens: they fit every window, only the large, or none
QUESTION = {"role": "user", "content": "What comes next?"}


def history(size, topic):
    turns = [
        {"role": ("user", "assistant")[turn % 2], "content": f"Turn {turn} is about {topic}. " + "And so on. " * 144}
        for turn in range(TURNS[size])
    ]
    return [*turns, QUESTION]


class Client:
    def __init__(self, model, messages, streams, pauses_after=None):
        """It stops reading by itself after `pauses_after` writes."""
        self.model, self.messages, self.streams = model, messages, streams
        self.received, self._writes, self._pauses_after = b"", 0, pauses_after
        self.is_complete = self.has_hung_up = False
        self.reading, self._closed = asyncio.Event(), asyncio.Event()
        self.reading.set()
        self._unsent = [json.dumps({"model": model, "messages": messages, "stream": streams}).encode()]

    async def ask(self, app):
        scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "query_string": b""}
        await app(scope | {"headers": [(b"host", b"localhost")]}, self._receive, self._send)

    def keep_reading(self):
        self._pauses_after = None
        self.reading.set()

    def hang_up(self):
        self.has_hung_up = True
        self._closed.set()
        self.reading.set()

    async def _receive(self):
        if self._unsent:
            return {"type": "http.request", "body": self._unsent.pop()}
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        """As in uvicorn, the wait for room comes before the write. So a write that is cancelled is lost."""
        await self.reading.wait()
        if self.has_hung_up or message["type"] == "http.response.start":
            return
        self.received += message["body"]
        self._writes += 1
        if self._writes == self._pauses_after:
            self.reading.clear()
        if not message.get("more_body"):
            self.is_complete = True
            self._closed.set()

    def _documents(self):
        parts = (part.removeprefix(b"data: ") for part in self.received.split(b"\n\n"))
        return [json.loads(part) for part in parts if part not in (b"", b"[DONE]")]

    def _choices(self):
        return [choice for document in self._documents() for choice in document.get("choices", ())]

    @property
    def text(self):
        return "".join(each["delta" if self.streams else "message"].get("content", "") for each in self._choices())

    @property
    def finish_reasons(self):
        return [choice["finish_reason"] for choice in self._choices() if choice["finish_reason"]]

    @property
    def errors(self):
        return [document["error"] for document in self._documents() if "error" in document]
