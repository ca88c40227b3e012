"""Ollama's own API, which can be told to refuse an overflow, takes a window, and keeps the words of a late error."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from classifier import Failure, UpstreamError
from engines.chat.json import Json, arguments_of, count, rows, section, without_none
from engines.chat.messages import BREAK, REASONING_FIELDS, Message, calls_of, is_media, part_text, parts_of
from engines.chat.request import Endpoint, Request
from engines.chat.tool_choice import EVERY_DEMAND
from engines.inference.wire.contract import JSON, Decoder, Encoded, Wire
from engines.inference.wire.sse import Event, LineSplitter
from engines.inference.wire.stream import StreamDecoder

PATHS = {Endpoint.CHAT: "/api/chat", Endpoint.COMPLETIONS: "/api/generate"}
SAMPLING = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
# Its compatible routes ignore these, even if they are no numbers.
NATIVE_SAMPLING = ("top_k", "min_p", "typical_p", "repeat_penalty", "repeat_last_n")
LEVELS = {"minimal": "low", "xhigh": "high"}  # efforts that it has no name for
NANOSECONDS_IN_A_MILLISECOND = 1e6


@dataclass(frozen=True, kw_only=True)
class NativeWire(Wire):
    """For one model. What does not generate text goes by `otherwise`."""

    tells_a_cut = True
    ignores_choice = EVERY_DEMAND

    otherwise: Wire
    can_think: bool
    stops_at_window: bool  # it can be told to, with no reload. Otherwise it drops old context and goes on

    def encode(self, request: Request, model: str, *, continues: bool = False) -> Encoded:
        if not request.generates:
            return self.otherwise.encode(request, model)
        body = request.body
        fields = {
            "model": model,
            **(_chat(request) if request.messages else {"prompt": _prompt(body), "suffix": body.get("suffix")}),
            "raw": None if request.messages else body.get("raw"),
            "think": self._think(request),
            "options": self._options(request),
            "truncate": False,
            "shift": False if self.stops_at_window else None,
        }
        return Encoded(PATHS[request.endpoint], msgspec.json.encode(without_none(fields)), JSON, streams=True)

    def decoder(self, request: Request, model: str, encoded: Encoded, content_type: str) -> Decoder:
        if not request.generates:
            return self.otherwise.decoder(request, model, encoded, content_type)
        return NativeDecoder(assembles=not request.streams)

    def _think(self, request: Request) -> str | bool | None:
        effort = section(request.body, "reasoning").get("effort") or request.body.get("reasoning_effort")
        if effort == "none" or not (effort or request.thinks):
            return False
        return LEVELS.get(effort, effort) if isinstance(effort, str) and self.can_think else None

    def _options(self, request: Request) -> Json:
        room = None if self.stops_at_window else request.output_room
        limit = min(filter(None, (request.asked_output, room)), default=None)
        own = {"stop": request.stops or None, "num_predict": limit, "num_ctx": request.window}
        numbers = [name for name in NATIVE_SAMPLING if type(request.body.get(name)) in (int, float)]
        return without_none({name: request.body.get(name) for name in (*SAMPLING, *numbers)} | own)


def _refused(why: str) -> UpstreamError:
    """As its OpenAI-compatible routes would answer, so that a repair or another target follows."""
    return UpstreamError(Failure(400, body=why))


def _prompt(body: Json) -> str:
    prompt = body["prompt"]
    text = prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt
    if not isinstance(text, str):
        raise _refused("Ollama supports only one prompt, as text")
    return text


def _chat(request: Request) -> Json:
    body = request.body
    schema = section(section(body, "response_format"), "json_schema").get("schema")
    return {
        "messages": list(_messages(request.messages)),
        "tools": body.get("tools") or None,
        "format": (schema or "json") if request.wants_json else None,
        "logprobs": body.get("logprobs"),
        "top_logprobs": body.get("top_logprobs"),
    }


def _messages(messages: list[Message]) -> Iterator[Json]:
    names: dict[str, Any] = {}  # of the calls so far, by id
    for message in messages:
        calls = [_call(call) for call in calls_of(message)]
        names |= {call["id"]: call["function"]["name"] for call in calls}
        parts = parts_of(message)
        answered = str(message.get("tool_call_id") or "")
        fields = {
            "thinking": next(filter(None, map(message.get, REASONING_FIELDS)), None),
            "images": [_base64_of(part) for part in parts if is_media(part)],
            "tool_calls": calls,
            "tool_name": message["role"] == "tool" and (message.get("name") or names.get(answered)),
            "tool_call_id": answered,
        }
        text = BREAK.join(filter(None, map(part_text, parts)))
        yield {"role": message["role"], "content": text} | {name: value for name, value in fields.items() if value}


def _call(call: Json) -> Json:
    function = section(call, "function")
    given = function.get("arguments") or ""
    arguments = arguments_of(given) if isinstance(given, str) else given
    if not isinstance(arguments, dict):
        raise _refused("invalid tool call arguments")
    return {"id": str(call.get("id") or ""), "function": {"name": function.get("name"), "arguments": arguments}}


def _base64_of(part: Json) -> object:
    """Audio travels as an image does."""
    if part.get("type") == "input_audio":
        return section(part, "input_audio").get("data")
    if part.get("type") != "image_url":
        raise _refused("invalid message format")
    url = str(section(part, "image_url").get("url") or part.get("image_url"))
    kind, is_inline, data = url.partition(";base64,")
    if not (is_inline and kind.startswith("data:")):
        raise _refused("image URLs are not supported: send the image as base64")
    return data


class NativeDecoder(StreamDecoder):
    """Reads each line as the chunk that it stands for."""

    def __init__(self, *, assembles: bool) -> None:
        super().__init__(assembles=assembles)
        self._events = LineSplitter()
        self._calls = 0

    def _read_event(self, event: Event) -> None:
        line = self._decoded(event)
        message = section(line, "message")
        calls = [self._numbered(call) for call in rows(message, "tool_calls")]
        delta = {
            "content": message.get("content") or line.get("response"),
            "reasoning": message.get("thinking") or line.get("thinking"),
            "tool_calls": calls,
        }
        choice = {"delta": delta, "logprobs": {"content": line["logprobs"]} if line.get("logprobs") else None}
        if not line.get("done"):
            self._read_chunk({"choices": [choice]})
            return
        is_cut = line.get("done_reason") == "length"
        reason = "length" if is_cut else "tool_calls" if self._calls else "stop"
        self._read_chunk({"choices": [choice | {"finish_reason": reason}], **_totals(line)})
        self.done = True

    def _numbered(self, call: Json) -> Json:
        self._calls += 1
        function = section(call, "function")
        whole = {"name": function.get("name"), "arguments": function.get("arguments") or {}}
        return {"index": self._calls, "id": call.get("id"), "function": whole}


def _totals(line: Mapping[str, object]) -> Json:
    prompt = count(line.get("prompt_eval_count")) or 0
    output = count(line.get("eval_count")) or 0
    usage: Json = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    if (cached := count(line.get("prompt_eval_cached_count"))) is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    durations = {"prompt_ms": line.get("prompt_eval_duration"), "predicted_ms": line.get("eval_duration")}
    timings = {name: (count(value) or 0) / NANOSECONDS_IN_A_MILLISECOND for name, value in durations.items()}
    return {"usage": usage, "timings": timings, "system_fingerprint": "fp_ollama"}
