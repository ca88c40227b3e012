"""Ollama's chat and generate requests, as chat completions and text completions."""

import binascii
from collections import defaultdict, deque

import filetype
import msgspec

from app.api.body import MAX_MESSAGES, check_shape, checked, optional, required
from app.api.dialects.fields import objects, one_of, unsupported
from app.api.dialects.translation import chat_request, function_tool, tool_call
from app.api.errors import bad_request
from engines.chat.json import Json, as_json, without_none
from engines.chat.labels import content_of, tool_result
from engines.chat.messages import Message, text_part
from engines.inference.wire.shapes import MAX_CALLS

ROLES = ("system", "user", "assistant", "tool")
LEVELS = ("low", "medium", "high", "max")
WHOLE_NUMBERS = ("top_k", "repeat_last_n", "seed", "num_predict")  # Ollama takes 40.0 for 40
SNIFFED = 48  # characters of base64
AUDIO_FORMATS = {"audio/x-wav": "wav", "audio/mpeg": "mp3"}


class Options(msgspec.Struct):
    """Those that shape an answer. The others say how to load a model, which is the box's own affair."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | float | None = None
    num_predict: float | None = None
    stop: list[str] | None = None


def from_chat(body: Json) -> Json:
    tools = [_tool(tool, where) for tool, where in objects(optional(body, "tools", list), "tools")]
    return chat_request(_history(body["messages"]), _fields(body) | {"tools": tools or None}, streams(body))


def from_generate(body: Json) -> Json:
    """Ollama puts a prompt through the chat template, unless it is raw or has a suffix."""
    prompt = required(body, "prompt", str)
    if body.get("template"):
        raise unsupported("template", None, "the box applies the model's own. Send the whole prompt, with raw")
    images = _images(body, "")
    suffix = optional(body, "suffix", str) or None
    if not (optional(body, "raw", bool) or suffix):
        system = [{"role": "system", "content": text}] if (text := optional(body, "system", str)) else []
        asked = {"role": "user", "content": content_of([text_part(prompt), *images])}
        earlier = [{"role": ROLES[1 + place % 2], "content": text} for place, text in enumerate(turns_in(body))]
        return chat_request([*system, *earlier, asked], _fields(body), streams(body))
    if images:
        raise unsupported("images", None, "only a prompt that goes through the chat template can carry them")
    own = {"prompt": prompt, "suffix": suffix, "raw": body.get("raw") or None, "stream": streams(body)}
    return without_none(_fields(body) | own | {"logprobs": None, "top_logprobs": None})


def streams(body: Json) -> bool:
    return optional(body, "stream", bool) is not False


def as_context(turns: list[str]) -> list[int]:
    """Ollama's `context` has the tokens so far. No client reads them, so ours are bytes, which any box can take up."""
    return list(msgspec.json.encode(turns))


def turns_in(body: Json) -> list[str]:
    try:
        turns = msgspec.json.decode(bytes(optional(body, "context", list) or b"[]"), type=list[str])
    except (TypeError, ValueError, RecursionError):
        raise unsupported("context", None, "only one that failwise gave can be read, so start again") from None
    if len(turns) > MAX_MESSAGES:
        raise bad_request(f"context has more than {MAX_MESSAGES} turns.", "context")
    return turns


def _fields(body: Json) -> Json:
    options = optional(body, "options", dict) or {}
    check_shape(options, Options, "options")
    fields = {name: options.get(name) for name in Options.__struct_fields__}
    fields |= {name: int(value) for name in WHOLE_NUMBERS if (value := fields[name]) is not None}
    limit = fields.pop("num_predict") or 0
    think = body.get("think")
    return fields | {
        "max_tokens": limit if limit > 0 else None,
        "seed": None if (fields["seed"] or 0) < 0 else fields["seed"],
        "stop": fields["stop"] or None,
        "reasoning_effort": None if think is None or type(think) is bool else one_of(think, LEVELS, "think"),
        "response_format": _format(body.get("format")),
        "logprobs": optional(body, "logprobs", bool) or None,
        "top_logprobs": optional(body, "top_logprobs", int) or None,
    }


def _format(wanted: object) -> Json | None:
    if isinstance(wanted, dict):
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": wanted}}
    if wanted not in (None, "", "json"):
        raise bad_request('format must be "json" or a JSON schema.', "format")
    return {"type": "json_object"} if wanted else None


def _tool(tool: Json, where: str) -> Json:
    function = required(tool, "function", dict, where)
    where += ".function"
    parameters = {"type": "object"} | without_none(optional(function, "parameters", dict, where) or {})
    description = optional(function, "description", str, where)
    return function_tool(required(function, "name", str, where), description, parameters, None)


def _history(messages: object) -> list[Message]:
    """Most clients drop the calls' ids. Ours go by place alone, so that every turn spells the history alike."""
    history: list[Message] = []
    unanswered = Unanswered()
    for message, where in objects(checked(messages, list, "messages"), "messages"):
        role = one_of(required(message, "role", str, where).lower(), ROLES, f"{where}.role")
        parts = [text_part(optional(message, "content", str, where) or ""), *_images(message, where)]
        if role == "tool":
            named = (optional(message, name, str, where) for name in ("tool_call_id", "tool_name"))
            history += tool_result(unanswered.take(*named), parts)
            continue
        own: Json = {}
        if role == "assistant":
            calls = objects(optional(message, "tool_calls", list, where), f"{where}.tool_calls")
            own["tool_calls"] = [unanswered.add(call, place, len(history)) for call, place in calls] or None
            own["reasoning_content"] = optional(message, "thinking", str, where) or None
        history.append({"role": role, "content": content_of(parts), **without_none(own)})
    return history


class Unanswered:
    """The calls of the latest turn that made any, until each has its result."""

    def __init__(self) -> None:
        self._made = 0
        self._turn = -1
        self._open: set[str] = set()  # our ids
        self._by_clue: dict[tuple[str, str | None], deque[str]] = defaultdict(deque)  # in order, answered ones too

    def add(self, call: Json, where: str, turn: int) -> Json:
        if turn != self._turn:
            self._turn = turn
            self._open.clear()
            self._by_clue.clear()
        if len(self._open) >= MAX_CALLS:
            raise bad_request(f"{where} is past the {MAX_CALLS} calls that a message may have.", where)
        function = required(call, "function", dict, where)
        name = required(function, "name", str, f"{where}.function")
        self._made += 1
        call_id = f"call{self._made:05d}"  # nine letters and digits, which every template takes
        self._open.add(call_id)
        for clue in (("id", str(call.get("id"))), ("name", name), ("any", None)):
            self._by_clue[clue].append(call_id)
        return tool_call(call_id, name, as_json(optional(function, "arguments", dict, f"{where}.function") or {}))

    def take(self, their_id: str | None, name: str | None) -> str:
        """By its id, else by its tool's name, else in order."""
        for clue in (("id", their_id or None), ("name", name), ("any", None)):
            calls = self._by_clue.get(clue)
            while calls:
                if (found := calls.popleft()) in self._open:
                    self._open.remove(found)
                    return found
        return ""


def _images(holder: Json, where: str) -> list[Json]:
    field = f"{where}.images".removeprefix(".")
    given = enumerate(optional(holder, "images", list, where) or ())
    return [_media(checked(data, str, f"{field}[{place}]"), f"{field}[{place}]") for place, data in given]


def _media(data: str, where: str) -> Json:
    """It is bare base64, so only its first bytes tell what it is. Audio travels this way too."""
    try:
        kind = filetype.guess_mime(binascii.a2b_base64(data[:SNIFFED], strict_mode=True)) or ""
    except ValueError:
        kind = ""
    data = data.replace("\r", "").replace("\n", "")  # Ollama skips line breaks, and boxes may stop at the first
    if kind in AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": data, "format": AUDIO_FORMATS[kind]}}
    if not kind.startswith("image/"):
        raise bad_request(f"{where} must be an image, a WAV or an MP3, in base64 with no data: prefix.", where)
    return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
