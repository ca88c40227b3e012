"""Conversations to send, and readers for what comes back."""

import json
from dataclasses import replace

from app.output.pipeline import Pipeline
from app.output.stage import StageContext
from engines.chat.request import Endpoint, Request, chat_size
from engines.inference.registry import ENGINES
from tests.support.simulator import Reply

QUESTION = [{"role": "user", "content": "What did the keeper do?"}]
_FILLER = "The tide tables for the northern harbour were checked again and found to be right. "


def conversation(tokens, turn_tokens=100):
    """A valid history of about this many tokens (at four characters each), which ends in QUESTION."""
    messages = [{"role": "system", "content": "You keep the harbour's records."}]
    filler = (_FILLER * turn_tokens)[: (turn_tokens - 7) * 4]
    for turn in range(tokens // (2 * turn_tokens)):
        messages.append({"role": "user", "content": f"Query {turn:04}: {filler}"})
        messages.append({"role": "assistant", "content": f"Reply {turn:04}: {filler}"})
    return messages + QUESTION


def chat_request(messages=QUESTION, **fields):
    body = {"messages": messages, **fields}
    return Request(Endpoint.CHAT, body, chat_size(body), streams=bool(fields.get("stream")))


def error(status, message, headers=None, **fields):
    """A backend's error in OpenAI's envelope."""
    return Reply(status, {"error": {"message": message, **fields}}, headers or {})


def text_of(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


class Streamed:
    """A finished streamed response, taken apart."""

    def __init__(self, response):
        self.response, self.status_code, self.headers = response, response.status_code, response.headers
        payloads = [line[5:].strip() for line in response.content.splitlines() if line.startswith(b"data:")]
        self.done = payloads.count(b"[DONE]")
        self.events = [json.loads(payload) for payload in payloads if payload != b"[DONE]"]
        self.errors = [event["error"] for event in self.events if "error" in event]
        choices = [choice for event in self.events for choice in event.get("choices", [])]
        self.deltas = [choice.get("delta", {"content": choice.get("text")}) for choice in choices]
        self.text = "".join(delta.get("content") or "" for delta in self.deltas)
        self.reasoning = "".join(delta.get("reasoning_content") or "" for delta in self.deltas)
        self.finish_reasons = [choice["finish_reason"] for choice in choices if choice.get("finish_reason")]
        self.usages = [event["usage"] for event in self.events if event.get("usage")]

    @property
    def whole(self):
        return self.status_code == 200 and len(self.finish_reasons) == 1 and self.done == 1 and not self.errors

    def __repr__(self):
        return f"<{self.status_code} {self.response.text[-1500:]}>"


async def answer(proxy, stream, *args, **fields):
    """Ask with or without streaming, insist on a whole answer, and give its text and headers."""
    if not stream:
        response = await proxy.chat(*args, **fields)
        return text_of(response), response.headers
    streamed = await proxy.stream(*args, **fields)
    assert streamed.whole, streamed
    return streamed.text, streamed.headers


def on_the_wire(engine, thinks=True, **fields):
    """The fields that this engine is sent for a chat, but for the model and the messages."""
    request = replace(chat_request(**fields), thinks=thinks)
    sent = json.loads(ENGINES[engine].wire.encode(request, "m").data)
    return {name: value for name, value in sent.items() if name not in ("model", "messages")}


def checked_for(dialect, answer):
    """The answer as the stages hand it to this dialect, with the guards off."""
    deltas = [delta for choice in answer.choices for delta in choice.deltas()]
    return Pipeline(StageContext(dialect.as_request(streams=False))).finish(deltas, answer).answer
