"""The OpenAI-compatible wire. An engine that differs has a subclass, which sets the traits and overrides the hooks."""

import re
from collections.abc import Mapping
from types import MappingProxyType

import msgspec

from engines.chat.answer import Answer, Delta
from engines.chat.json import Json, section
from engines.chat.request import Endpoint, Request
from engines.inference.wire.contract import JSON, BufferingDecoder, Decoder, Encoded, Wire
from engines.inference.wire.relay import RelayDecoder
from engines.inference.wire.shapes import whole_reply
from engines.inference.wire.stream import StreamDecoder


class OpenAIWire(Wire):
    always_streams = False  # its replies in one piece hide why they failed
    reports_usage = False  # it is known to accept stream_options.include_usage
    may_omit_finish_reason = True  # in a reply that is not streamed
    writes_errors_as_text = False
    no_thinking: Mapping[str, object] = MappingProxyType({})  # the fields that turn thinking off
    stream_fields: Mapping[str, object] = MappingProxyType({})  # added to each request for a stream
    prefill_progress: re.Pattern[bytes] | None = None  # finds the tokens read so far, in a stream with no output yet

    def encode(self, request: Request, model: str, *, continues: bool = False) -> Encoded:
        if form := request.multipart:
            data = memoryview(form.data)
            named = b"".join((data[: form.model.start], model.encode(), data[form.model.stop :]))
            return Encoded(request.endpoint, named, form.content_type)
        body = {**request.body, "model": model}
        streams = request.generates and self._asks_for_stream(request)
        if streams:
            body |= {**self.stream_fields, "stream": True}
            if self.reports_usage:
                body["stream_options"] = {**section(body, "stream_options"), "include_usage": True}
        if not request.thinks:
            body = {**self.no_thinking, **body}
        if request.prefills and continues:
            self.ask_to_continue(body)
        if request.generates:
            self.respell(body)
        return Encoded(request.endpoint, msgspec.json.encode(body), JSON, streams)

    def decoder(self, request: Request, model: str, encoded: Encoded, content_type: str) -> Decoder:
        if not request.generates:
            return RelayDecoder(request, model, content_type)
        is_json = "json" in content_type and "ndjson" not in content_type
        if not ("event-stream" in content_type or (encoded.streams and not is_json)):
            return CompletionDecoder(self.may_omit_finish_reason)
        return StreamDecoder(
            request.choices_asked,
            errors_as_text=self.writes_errors_as_text,
            assembles=not request.streams,
            skips=self.is_own_notice,
            prefill_progress=self.prefill_progress,
        )

    def _asks_for_stream(self, request: Request) -> bool:
        """Even for a client that does not: a stream shows why an answer failed, and a loop in time to stop it."""
        if request.body.get("stream") or request.endpoint is not Endpoint.CHAT:
            return bool(request.body.get("stream"))
        return self.always_streams or (request.guards and self.streams_the_same(request.body))

    def streams_the_same(self, body: Json) -> bool:
        """Whether its stream for this chat is known to add up to the reply that it would give in one piece."""
        return False

    def ask_to_continue(self, body: Json) -> None:
        """Marks the last message as an answer to go on with. Only for a model that `continues`."""

    def respell(self, body: Json) -> None:
        """Puts the fields of a chat or completion under the names that it reads. Nested values are shared."""

    def is_own_notice(self, chunk: Json) -> bool:
        """Whether the server wrote this chunk of a stream, and the model did not."""
        return False


class TemplateWire(OpenAIWire):
    """For a server that renders a Hugging Face chat template, and takes that library's options."""

    reports_usage = True
    tells_a_cut = True
    may_omit_finish_reason = False
    no_thinking = MappingProxyType({"chat_template_kwargs": {"enable_thinking": False}})

    def ask_to_continue(self, body: Json) -> None:
        body.update(continue_final_message=True, add_generation_prompt=False)


class EffortWire(OpenAIWire):
    """For a server that turns thinking off by `reasoning_effort`, and ignores the output limit's newer name."""

    no_thinking = MappingProxyType({"reasoning_effort": "none"})

    def respell(self, body: Json) -> None:
        if (limit := body.pop("max_completion_tokens", None)) is not None:
            body["max_tokens"] = limit


class CompletionDecoder(BufferingDecoder):
    """A completion that comes in one piece, even if a stream was asked for."""

    def __init__(self, may_omit_finish_reason: bool) -> None:
        super().__init__()
        self._may_omit_finish_reason = may_omit_finish_reason
        self._answer = Answer([])

    @property
    def said(self) -> str:
        return self._answer.said

    def feed(self, data: bytes | None) -> list[Delta]:
        if data is not None:
            return super().feed(data)
        self._answer = whole_reply(bytes(self._body), self._may_omit_finish_reason)
        self.usage = self._answer.usage
        self.finished = True
        return [delta for choice in self._answer.choices for delta in (*choice.deltas(), *choice.call_deltas())]

    def answer(self) -> Answer:
        return self._answer
