"""How a client of each dialect asks, and reads its reply or its stream's events."""

import json
from collections.abc import Callable
from typing import NamedTuple

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOL = {"name": "write", "parameters": SCHEMA}


class Heard(NamedTuple):
    text: str
    calls: list  # of arguments
    endings: list  # each is "whole" or "cut"
    errors: list


class Dialect(NamedTuple):
    path: str
    body: Callable
    read: Callable


def _errors(documents):
    return [each["error"] for each in documents if each.get("error")]


def _endings(reasons, cut):
    return ["cut" if reason == cut else "whole" for reason in reasons if reason]


def _read_chat(documents):
    choices = [choice for each in documents for choice in each.get("choices", ())]
    parts = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    calls = [json.loads(call["function"]["arguments"]) for part in parts for call in part.get("tool_calls", ())]
    endings = _endings((choice["finish_reason"] for choice in choices), "length")
    return Heard("".join(part.get("content") or "" for part in parts), calls, endings, _errors(documents))


def _read_messages(documents):
    parts = [part for each in documents for part in (*each.get("content", ()), each.get("delta", {}))]
    calls = [
        part.get("input") or json.loads(part["partial_json"]) for part in parts if {"input", "partial_json"} & set(part)
    ]
    endings = _endings((each.get("stop_reason") for each in (*documents, *parts)), "max_tokens")
    return Heard("".join(part.get("text", "") for part in parts), calls, endings, _errors(documents))


def _read_responses(documents):
    responses = [each.get("response", each) for each in documents]
    ended = [each for each in responses if each.get("status") in ("completed", "incomplete")]
    items = [item for each in ended for item in each["output"]]
    streamed = [each["delta"] for each in documents if each.get("type") == "response.output_text.delta"]
    whole = [part["text"] for item in items if item["type"] == "message" for part in item["content"]]
    calls = [json.loads(item["arguments"]) for item in items if item["type"] == "function_call"]
    endings = _endings((each["status"] for each in ended), "incomplete")
    return Heard("".join(streamed or whole), calls, endings, _errors(responses))


def _read_ollama(documents):
    parts = [each.get("message", {}) for each in documents]
    calls = [call["function"]["arguments"] for part in parts for call in part.get("tool_calls", ())]
    endings = _endings((each.get("done_reason") for each in documents), "length")
    errors = [{"message": message} for message in _errors(documents)]
    return Heard("".join(part.get("content", "") for part in parts), calls, endings, errors)


DIALECTS = {
    "chat": Dialect(
        "/v1/chat/completions",
        lambda messages, tools: {"messages": messages, "tools": [{"type": "function", "function": TOOL}] * tools},
        _read_chat,
    ),
    "messages": Dialect(
        "/v1/messages",
        lambda messages, tools: {
            "messages": messages,
            "max_tokens": 4000,
            "tools": [{"name": "write", "input_schema": SCHEMA}] * tools,
        },
        _read_messages,
    ),
    "responses": Dialect(
        "/v1/responses",
        lambda messages, tools: {"input": messages, "tools": [{"type": "function", **TOOL}] * tools},
        _read_responses,
    ),
    "ollama": Dialect(
        "/api/chat",
        lambda messages, tools: {"messages": messages, "tools": [{"type": "function", "function": TOOL}] * tools},
        _read_ollama,
    ),
}
