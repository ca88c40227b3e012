"""One request in any dialect, made straight to the ASGI app by a client that may stop reading or hang up."""

import asyncio
import json

from app.api.exchange import CLOSE_KEY
from tests.invariants.dialects import DIALECTS

TURNS = {"small": 0, "medium": 6, "large": 16}  # of about 400 tokens: they fit every window, only the large, or none
QUESTION = {"role": "user", "content": "What comes next?"}
IMAGES = {
    "good": {"type": "image_url", "image_url": {"url": "data:image/png;base64,R09PRA=="}},
    "malformed": {"type": "image", "source": {"data": "QkFE"}},
}


def history(size, topic, image=None):
    turns = [
        {"role": ("user", "assistant")[turn % 2], "content": f"Turn {turn} is about {topic}. " + "And so on. " * 144}
        for turn in range(TURNS[size])
    ]
    shown = {"role": "user", "content": [{"type": "text", "text": "Look at this."}, IMAGES.get(image)]}
    return [*([shown, {"role": "assistant", "content": "I see it."}] if image else []), *turns, QUESTION]


class Client:
    def __init__(self, *, model, messages, streams, dialect, key, has_tools, pauses_after):
        """It stops reading by itself after `pauses_after` writes."""
        self.model = model
        self.messages = messages
        self.key = key
        self.has_tools = has_tools
        self.received = b""
        self.is_complete = self.has_hung_up = False
        self.reading = asyncio.Event()
        self.reading.set()
        self._dialect = DIALECTS[dialect]
        self._writes = 0
        self._pauses_after = pauses_after
        self._closed = asyncio.Event()
        self._unsent = [
            json.dumps({"model": model, "stream": streams, **self._dialect.body(messages, has_tools)}).encode()
        ]

    async def ask(self, app):
        scope = {"type": "http", "method": "POST", "path": self._dialect.path, "query_string": b""}
        headers = [(b"host", b"localhost"), (b"x-api-key", self.key.encode())]
        await app(scope | {"headers": headers, CLOSE_KEY: self._cut}, self._receive, self._send)

    def _cut(self):
        self.is_complete = True
        self._closed.set()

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

    @property
    def answer(self):
        """What it has so far."""
        lines = (line.removeprefix(b"data: ").lstrip() for line in self.received.splitlines())
        return self._dialect.read([json.loads(line) for line in lines if line.startswith(b"{")])
