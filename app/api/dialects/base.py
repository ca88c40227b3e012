"""What each dialect provides."""

from abc import ABC, abstractmethod

import msgspec

from app.api.errors import ApiError
from engines.chat.answer import Answer, Delta
from engines.chat.json import Json


class Dialect(ABC):
    """One request's translation. It knows nothing of retries: it is given one unbroken answer, or an error."""

    thinks = True  # false where the client has turned it off
    prefills = False  # its last message is the start of the answer, for any engine that can take that
    unchecked_tools: frozenset[str] = frozenset()  # names whose calls `check` alone can judge

    def __init__(self, body: Json) -> None:
        """Checks the client's body, and leaves what goes upstream in `request`. Raises ApiError."""
        self.request = body
        self.model = ""  # the one that is answering

    @staticmethod
    def error_body(error: ApiError) -> Json:
        return error.openai_body()

    def check(self, answer: Answer) -> None:
        """Raises ApiError for an answer that cannot be said in this dialect."""
        return

    def streams_error(self, error: ApiError) -> bool:
        """Whether a streaming client must get this error as an event, even before any output."""
        return False

    @abstractmethod
    def whole(self, answer: Answer) -> Json:
        """For a client that does not stream; the rest are a stream's parts. This and `ending` may raise ApiError."""

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def output(self, pieces: list[Delta]) -> bytes: ...

    @abstractmethod
    def heartbeat(self) -> bytes: ...

    @abstractmethod
    def ending(self, answer: Answer) -> bytes:
        """Tool calls, the finish reason and the usage: all text has gone through `output`."""

    @abstractmethod
    def failure(self, error: ApiError) -> bytes: ...


def data_event(data: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(data)
