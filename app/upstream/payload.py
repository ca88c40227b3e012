"""What one attempt sends. No I/O."""

from dataclasses import dataclass, field

import msgspec

from engines.chat.answer import Delivered
from engines.chat.json import Json
from engines.chat.messages import Message, text_of
from engines.chat.request import OUTPUT_LIMITS, Endpoint, Request
from engines.inference.contract import Engine, ModelInfo

# Output under these follows rules that we cannot check a continuation against.
CONSTRAINTS = ("grammar", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar")


@dataclass(frozen=True, slots=True)
class UpstreamRequest:
    """A request, made ready for one target."""

    request: Request  # compressed and repaired, where it has to be
    model: str
    engine: Engine
    info: ModelInfo
    max_tokens: int | None = None  # lowered to this
    delivered: Delivered = field(default_factory=Delivered)
    resumes: bool = False  # another attempt may follow this one, even after output
    continuable: bool = False  # and some target may be able to continue its text
    holds_all: bool = False  # nothing goes to the client until the answer is whole
    window: int | None = None  # the backend's own

    @property
    def asks_for_stream(self) -> bool:
        """Even for a client that does not: a stream shows why an answer failed, and a loop in time to stop it."""
        request, engine = self.request, self.engine
        if request.body.get("stream") or request.endpoint is not Endpoint.CHAT:
            return bool(request.body.get("stream"))
        return engine.always_streams or (request.guards and engine.streams_the_same(request.body))


def can_continue(request: Request, engine: Engine, info: ModelInfo) -> bool:
    return (
        info.continues
        and request.endpoint is Endpoint.CHAT
        and (engine.continues_json or not request.wants_json)
        and not any(map(request.body.get, CONSTRAINTS))
        and not request.messages[-1].get("tool_calls")
    )


def payload(dispatch: UpstreamRequest) -> bytes:
    request = dispatch.request
    if form := request.form:
        data = memoryview(form.data)
        return b"".join((data[: form.model.start], dispatch.model.encode(), data[form.model.stop :]))
    body = {**request.body, "model": dispatch.model}
    if request.generates:
        _set_generation(body, dispatch)
        dispatch.engine.respell(body)
    return msgspec.json.encode(body)


def _set_generation(body: Json, dispatch: UpstreamRequest) -> None:
    request, engine, delivered = dispatch.request, dispatch.engine, dispatch.delivered
    if dispatch.asks_for_stream:
        body |= {**engine.stream_fields, "stream": True}
        if engine.reports_usage:
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
    if not request.thinks:
        engine.ask_not_to_think(body)
    limit = dispatch.max_tokens
    if delivered.text:
        body["messages"] = _with_answer_begun(request.messages, delivered)
        if asked := request.asked_output:
            limit = max(1, min(asked - delivered.tokens, limit or asked))
    if request.prefills and dispatch.info.continues:
        engine.ask_to_continue(body)
    if limit:  # under whichever names the client used
        body |= dict.fromkeys([name for name in OUTPUT_LIMITS if body.get(name) is not None] or ["max_tokens"], limit)


def _with_answer_begun(messages: list[Message], delivered: Delivered) -> list[Message]:
    """Where the client began the answer itself, its message is extended."""
    *earlier, last = messages if messages[-1]["role"] == "assistant" else [*messages, {"role": "assistant"}]
    begun = {**last, "content": text_of(last) + delivered.text}
    if delivered.reasoning:
        begun["reasoning_content"] = str(last.get("reasoning_content") or "") + delivered.reasoning
    return [*earlier, begun]
