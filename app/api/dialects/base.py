"""What each dialect provides, and what dialects need to know of an answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from math import ceil
from typing import NamedTuple

import msgspec

from app.api.errors import ApiError
from engines.chat.answer import Answer, Choice, Delta
from engines.chat.json import Json, arguments_of
from engines.chat.request import Endpoint, Request, chat_size
from engines.chat.size import text_tokens, value_tokens


class Dialect(ABC):
    """One request's translation. It knows nothing of retries: it is given one unbroken answer, or an error."""

    stream_type = "text/event-stream"
    cuts_after_an_error = False  # some of its clients would take a stream that ends in one for whole

    def __init__(self, body: Json) -> None:
        """Checks the client's body, and leaves what goes upstream in `request`. Raises ApiError."""
        self.request = body
        self.model = ""  # the one that is answering

    @staticmethod
    def error_body(error: ApiError) -> Json:
        return error.openai_body()

    def as_request(self, *, streams: bool) -> Request:
        """Of a chat. A dialect adds what its client expects of the answer."""
        return Request(Endpoint.CHAT, self.request, chat_size(self.request), streams=streams)

    def streams_error(self, error: ApiError) -> bool:
        """Whether a streaming client must get this error as an event, even before any output."""
        return False

    async def before_last_write(self) -> None:  # noqa: B027
        """It comes after `whole` or `ending`."""

    @abstractmethod
    def whole(self, answer: Answer) -> Json:
        """For a client that does not stream; the rest are a stream's parts. This and `ending` may raise ApiError."""

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def output(self, deltas: list[Delta]) -> bytes: ...

    @abstractmethod
    def heartbeat(self) -> bytes: ...

    @abstractmethod
    def ending(self, answer: Answer) -> bytes:
        """Tool calls, the finish reason and the usage: all text has gone through `output`."""

    @abstractmethod
    def failure(self, error: ApiError) -> bytes: ...


def data_event(data: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(data)


class ToolCall(NamedTuple):
    """It has no id: boxes count theirs from 1 in each answer, and Claude Code drops a call whose id it has seen."""

    name: str
    arguments: str
    fields: Json


def broken_answer(why: str) -> ApiError:
    return ApiError(502, f"Server error: {why}.", "server_error", "server_error")


def spoken(deltas: Iterable[Delta]) -> Iterator[tuple[str, str]]:
    """Each text, after its kind: thinking, text or refusal."""
    for delta in deltas:
        if delta.text:
            yield "thinking" if delta.is_reasoning else "text", delta.text
        if delta.extra and (refusal := delta.extra.get("refusal")) and isinstance(refusal, str):
            yield "refusal", refusal


def calls_in(choice: Choice) -> list[ToolCall]:
    """For a request with `parses_calls`, whose whole calls all have a name and a JSON object."""
    functions = (call["function"] for call in choice.whole_calls)
    return [ToolCall(each["name"], each["arguments"], arguments_of(each["arguments"]) or {}) for each in functions]


def tokens_of(answer: Answer, request: Json, prompt_size: Callable[[Json], float] = chat_size) -> tuple[int, int]:
    """Of the prompt and the output. Estimated where the backend gave no count: clients decide by it when to compact."""
    prompt = answer.tokens("prompt_tokens") or ceil(prompt_size(request))
    return prompt, answer.tokens("completion_tokens") or ceil(sum(map(_output_size, answer.choices)))


def _output_size(choice: Choice) -> float:
    calls = value_tokens([call["function"] for call in choice.tool_calls])
    return text_tokens(choice.reasoning) + text_tokens(choice.text) + calls
