"""Fields that a server does not know, or names otherwise, and the forms of `tool_choice`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from app.rewrite import fingerprint
from app.rewrite.repairs.history import each_message
from classifier.refusals import ANYONES_WORDS, NAME, Refusal, plain
from engines.chat.json import Json, as_json, section
from engines.chat.messages import REASONING_FIELDS
from engines.chat.request import OUTPUT_LIMITS, Endpoint, Request, inputs_of

# Without one of these the client would get another kind of answer than it asked for, or one with no end.
NEVER_DROPPED = frozenset(
    {
        *("model", "messages", "prompt", "suffix", "stream", "n", "logprobs", "top_logprobs", "modalities", "audio"),
        *("tools", "tool_choice", "functions", "function_call", "stop", *OUTPUT_LIMITS),
        *("response_format", "json_schema", "grammar", "structured_outputs"),
        *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    }
)
INNER_NEVER_DROPPED = frozenset(
    {"role", "content", "tool_calls", "tool_call_id", "function_call", "id", "type", "function", "arguments", "text"}
    | {"image_url", "input_audio", "video_url", "file", "parameters", "description"}
)
REASONING = (*REASONING_FIELDS, "reasoning_details", "thinking_blocks", "thinking")
NO_SUCH_FIELD = (
    r"unknown|unrecognized|unexpected|deprecated|extra.(?:inputs|fields|forbidden)|unsupported (?:param|field|prop)"
)
NOT_FOR_THE_MODEL = frozenset({"metadata", "user", "timestamp", "provider_specific_fields"})


def evidence(request: Request, argument: str, refusal: Refusal | None) -> set[str]:
    """The other fields that a refusal names, such as `tools`, and the value of a field that is known."""
    name = plain(argument.partition("=")[0])
    named = set(map(plain, NAME.findall(refusal.text))) - ANYONES_WORDS - refusal.unknown_fields if refusal else None
    others = {each for each, value in request.body.items() if value and (named is None or plain(each) in named)}
    held: list[object] = [each for each in others if plain(each) != name]
    if not (refusal and refusal.says(NO_SUCH_FIELD)):
        held += [(each, value) for each, value in request.body.items() if plain(each) == name]
    return set(map(fingerprint.digest, held))


def limit_renamed(request: Request, refused: str) -> Request:
    if refused not in request.body:
        return request
    other = "max_completion_tokens" if refused == "max_tokens" else "max_tokens"
    return request.with_fields((refused,), **({other: request.asked_output} if request.asked_output else {}))


def limits_refused(refusal: Refusal, request: Request) -> list[str]:
    return [name for name in OUTPUT_LIMITS if plain(name) in refusal.unknown_fields]


def unknown_fields(refusal: Refusal, request: Request) -> list[str]:
    return sorted(refusal.unknown_fields)


def values_refused(refusal: Refusal, request: Request) -> list[str]:
    return [f"{name}={as_json(request.body[name])[:100]}" for name in refusal.refused_values if name in request.body]


def without_value(request: Request, setting: str) -> Request:
    name, _, value = setting.partition("=")
    is_refused = name in request.body and as_json(request.body[name]) == value
    return replace(request, body=_without(request.body, plain(name), NEVER_DROPPED)) if is_refused else request


def without_reasoning(request: Request, _: str) -> Request:
    return each_message(request, lambda message: {key: its for key, its in message.items() if key not in REASONING})


def without_field(request: Request, name: str) -> Request:
    """Wherever it stands, but in a schema: at the top, in a message or its parts and calls, or in a tool."""
    body = _without(request.body, name, NEVER_DROPPED)
    if request.messages:
        body["messages"] = [_message_without(message, name) for message in request.messages]
    if isinstance(body.get("tools"), list):
        body["tools"] = [_call_or_tool_without(tool, name) for tool in body["tools"]]
    return replace(request, body=body)


def _message_without(message: Json, name: str) -> Json:
    message = _without(message, name, INNER_NEVER_DROPPED)
    for key in ("content", "tool_calls"):
        if isinstance(message.get(key), list):
            message[key] = [_call_or_tool_without(each, name) for each in message[key]]
    return message


def _call_or_tool_without(value: object, name: str) -> object:
    if not isinstance(value, dict):
        return value
    kept = _without(value, name, INNER_NEVER_DROPPED | {"name"})
    if isinstance(kept.get("function"), dict):
        kept["function"] = _without(kept["function"], name, INNER_NEVER_DROPPED | {"name"})
    return kept


def _without(holder: Json, name: str, kept: frozenset[str]) -> Json:
    return {key: value for key, value in holder.items() if plain(key) != name or key in kept or _is_text(key, value)}


def _is_text(key: str, value: object) -> bool:
    """A field that we do not know may hold somebody's words, as `documents` does. Earlier reasoning may go."""
    if key in REASONING or key in NOT_FOR_THE_MODEL:
        return False
    return any(key == "refusal" or " " in text or not text.isascii() for text in _strings(value) if text)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def without_empty_tools(request: Request, _: str) -> Request:
    if request.body.get("tools") or request.body.get("tool_choice") not in (None, "none", "auto"):
        return request
    return request.with_fields(("tools", "tool_choice", "parallel_tool_calls"))


def forced_tool_alone(request: Request, _: str) -> Request:
    choice = request.body.get("tool_choice")
    name = section(choice, "function").get("name") if isinstance(choice, dict) else None
    offered = (tool for tool in request.body.get("tools") or () if isinstance(tool, dict))
    forced = [tool for tool in offered if name and section(tool, "function").get("name") == name]
    return request.with_fields(tools=forced, tool_choice="required") if forced else request


def choice_and_thinking(request: Request) -> str:
    """Several servers refuse a choice only while thinking is on, so the refusal holds for the same settings alone."""
    settings = ("tool_choice", "thinking", "enable_thinking", "reasoning_effort", "chat_template_kwargs")
    return fingerprint.digest(request.thinks, *map(request.body.get, settings))


def free_tool_choice(request: Request, digest: str) -> Request:
    """`none` stays, since without it a call could be made that the client forbade."""
    if digest != choice_and_thinking(request):
        return request
    request = forced_tool_alone(request, "")
    is_droppable = request.body.get("tool_choice") in ("auto", "required", "any")
    return request.with_fields(("tool_choice",)) if is_droppable else request


def prefill_without_thinking(request: Request, _: str) -> Request:
    if not (request.prefills or request.prefill):
        return request
    options = section(request.body, "chat_template_kwargs")
    return request.with_fields(chat_template_kwargs=options | {"enable_thinking": False})


def tools_without_thinking(request: Request, _: str) -> Request:
    """The effort is named even where the client named none, as the default is what is refused."""
    return request.with_fields(reasoning_effort="none") if request.body.get("tools") else request


def effort_of(request: Request) -> str:
    return as_json(section(request.body, "reasoning").get("effort") or request.body.get("reasoning_effort"))[:100]


def without_effort(request: Request, effort: str) -> Request:
    return request.with_fields(("reasoning_effort", "reasoning")) if effort_of(request) == effort else request


def json_object_as_schema(request: Request, _: str) -> Request:
    if section(request.body, "response_format").get("type") != "json_object":
        return request
    any_object = {"name": "answer", "schema": {"type": "object"}}
    return request.with_fields(response_format={"type": "json_schema", "json_schema": any_object})


def smaller_batch(refusal: Refusal, request: Request) -> list[str]:
    """The largest number that the refusal names below the batch's size, or else half of that."""
    if request.endpoint is not Endpoint.EMBEDDINGS or (size := request.batch_size or len(inputs_of(request))) < 2:
        return []
    named = [int(each) for each in re.findall(r"\b\d{1,6}\b", refusal.verdict.message) if 1 < int(each) < size]
    return [str(max(named, default=size // 2))]


def in_smaller_batches(request: Request, most: str) -> Request:
    if request.endpoint is not Endpoint.EMBEDDINGS or not most.isdecimal():
        return request
    is_smaller = 0 < int(most) < (request.batch_size or len(inputs_of(request)))
    return replace(request, batch_size=int(most)) if is_smaller else request


def needs_tools(request: Request, _: str) -> Request | None:
    return None if request.body.get("tools") and request.body.get("tool_choice") != "none" else request
