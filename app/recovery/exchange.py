"""One client's request, as the runner sees it: what to send to a target, and how to read the reply."""

from abc import ABC, abstractmethod

import httpx

from app.fleet.backend import JSON, Backend
from app.fleet.network import body_of
from app.recovery.state import Attempt
from app.upstream.watchdog import Watchdog
from classifier import Fault
from engines.context.size import sample_of
from engines.inference import Broken, Json


class Exchange(ABC):
    content_type = JSON
    uses_fallbacks = False
    keeps_to_window = False  # its size is that of one prompt, which must fit a window
    asked_output: int | None = None
    conversation = ""  # a digest, where the request is a turn of one
    has_sent = False  # some output has reached the client

    def __init__(self, path: str, body: Json, size: float) -> None:
        self.path, self.body, self.size = path, body, size

    @abstractmethod
    def payload(self, attempt: Attempt, backend: Backend) -> bytes: ...

    @abstractmethod
    async def read(self, response: httpx.Response, watchdog: Watchdog) -> None:
        """Reads a 200. Raises Broken unless it holds a whole answer."""

    def accepts(self, route: str, backend: Backend, model: str) -> bool:
        """Whether this target could still answer, after what the client has been sent."""
        return True

    def sample(self, size: int) -> str:
        """About so many characters, drawn evenly from the prompt."""
        return sample_of([self.body.get("prompt")], size)

    def reorder(self) -> bool:
        """Puts the roles in the order that a strict template demands. Returns whether that changed anything."""
        return False

    def continued_size(self) -> float:
        """Of the part of the answer that the next attempt's prompt will hold."""
        return 0

    def salvage(self) -> bool:
        """After a break: whether the answer was whole already."""
        return False

    def prompt_tokens(self) -> int | None:
        """What the backend counted for the prompt that was last sent."""
        return None


async def read_whole(response: httpx.Response, watchdog: Watchdog, limit: int) -> bytes:
    body = bytearray()
    async for part in body_of(response):
        watchdog.heard()
        body += part
        if len(body) > limit:
            raise Broken.by(Fault.GARBLED, f"a reply of more than {limit} bytes")
    return bytes(body)
