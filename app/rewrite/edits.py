"""Edits of a request, as values, and `render`, which is the only place where a request is rewritten.

An edit gives the very same request where it has nothing to change. The repairs, in `repairs/table.py`, are edits too.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from app.core.context import Settings
from app.rewrite.asking_again import Correct, EnforceChoice
from app.rewrite.compaction import CompressedHistory
from app.rewrite.recall import Recall
from app.rewrite.repairs.table import Repair
from engines.chat.answer import Delivered
from engines.chat.json import Json, count, section
from engines.chat.messages import text_of
from engines.chat.request import OUTPUT_LIMITS, Request

NEARLY_GREEDY, VARIED = 0.1, 0.6  # temperatures
THINKING_FIELDS = ("chat_template_kwargs", "reasoning_effort")


class Edit(Protocol):
    def apply(self, request: Request) -> Request | None:
        """None where no form of the request could be served."""


class Rendered(NamedTuple):
    request: Request
    applied: tuple[Edit, ...] = ()  # those that changed something
    impossible: tuple[Edit, ...] = ()

    @property
    def repairs(self) -> tuple[Repair, ...]:
        return tuple(edit for edit in self.applied if isinstance(edit, Repair))


@dataclass(frozen=True, slots=True, eq=False)
class KeepPrefix:
    """Puts back what a client changes from turn to turn, so that a box's cache of the prompt still serves."""

    name: str  # public, in x-failwise-repaired
    field: str
    value: list[Any]

    def apply(self, request: Request) -> Request:
        if self.value == request.body[self.field]:
            return request
        return request.with_messages(self.value) if self.field == "messages" else request.with_fields(tools=self.value)


@dataclass(frozen=True, slots=True)
class Compact:
    history: CompressedHistory

    def apply(self, request: Request) -> Request:
        return request.with_messages(self.history.messages)


@dataclass(frozen=True, slots=True)
class ApplySettings:
    """A model's `defaults` and `overrides`. The output limit is one setting under several names."""

    settings: Settings | None

    def apply(self, request: Request) -> Request:
        if not (self.settings and request.generates):
            return request
        body = request.body
        overrides = self.settings.overrides
        has_limit = any(body.get(name) is not None for name in OUTPUT_LIMITS)
        clients_own = (*(OUTPUT_LIMITS if has_limit else ()), *(() if request.thinks else THINKING_FIELDS))
        replaced = OUTPUT_LIMITS if overrides.keys() & OUTPUT_LIMITS else ()
        defaults = {name: value for name, value in self.settings.defaults.items() if name not in clients_own}
        sent = {name: value for name, value in body.items() if value is not None or name not in defaults}
        below = {name: value for name, value in _overlaid(defaults, sent).items() if name not in replaced}
        # A null override takes a field out.
        fields = _overlaid(below, overrides).items()
        return replace(
            request, body={name: value for name, value in fields if value is not None or name not in overrides}
        )


def _overlaid(below: Json, above: Json) -> Json:
    """A template's options are separate settings. Any other object, such as a schema, is one value."""
    options = [each.get("chat_template_kwargs") for each in (below, above)]
    if isinstance(options[0], dict) and isinstance(options[1], dict):
        return below | above | {"chat_template_kwargs": options[0] | options[1]}
    return below | above


@dataclass(frozen=True, slots=True)
class Resample:
    """Asks for another sample. Under greedy sampling or a fixed seed, the same model would say the same again."""

    number: int
    greedy_by_default: bool = False

    def apply(self, request: Request) -> Request:
        if not request.generates:
            return request
        body = {name: value for name, value in request.body.items() if not _leaves_no_choice(name, value)}
        temperature = body.get("temperature")
        if temperature < NEARLY_GREEDY if isinstance(temperature, int | float) else self.greedy_by_default:
            body["temperature"] = VARIED
        if type(body.get("seed")) is int and body["seed"] >= 0:
            body["seed"] ^= self.number
        return replace(request, body=body)


def _leaves_no_choice(name: str, value: object) -> bool:
    return isinstance(value, int | float) and ((name == "top_k" and value == 1) or (name == "top_p" and value < 0.1))


@dataclass(frozen=True, slots=True)
class AskForCalls:
    """The client has the whole text of an answer whose call was bad, so only a call is wanted."""

    def apply(self, request: Request) -> Request:
        is_free = request.body.get("tools") and request.body.get("tool_choice") in (None, "auto")
        return request.with_fields(tool_choice="required") if is_free else request


@dataclass(frozen=True, slots=True)
class Continue:
    """Adds the answer so far, and takes its tokens off the output limit. A client's own prefill is extended."""

    delivered: Delivered

    def apply(self, request: Request) -> Request:
        messages = request.messages
        *earlier, last = messages if messages[-1]["role"] == "assistant" else [*messages, {"role": "assistant"}]
        begun = {**last, "content": text_of(last) + self.delivered.to_continue}
        if self.delivered.reasoning:
            begun["reasoning_content"] = str(last.get("reasoning_content") or "") + self.delivered.reasoning
        if asked := request.asked_output:
            request = LimitOutput(max(1, asked - self.delivered.tokens)).apply(request)
        return replace(request.with_messages([*earlier, begun]), prefills=True)


@dataclass(frozen=True, slots=True)
class LimitOutput:
    """Lowers the output limit under each of its names. Where none is a standard one, it also sets `max_tokens`."""

    tokens: int

    def apply(self, request: Request) -> Request:
        given = {name: value for name in OUTPUT_LIMITS if (value := request.body.get(name)) is not None}
        limits = {name: min(count(value) or self.tokens, self.tokens) for name, value in given.items()}
        if limits.keys() <= {"n_predict"}:  # only llama-server reads that name
            limits["max_tokens"] = limits.get("n_predict", self.tokens)
        return request.with_fields((), **limits)


@dataclass(frozen=True, slots=True)
class SetWindow:
    tokens: int
    output_room: int

    def apply(self, request: Request) -> Request:
        return replace(request, window=self.tokens, output_room=self.output_room)


@dataclass(frozen=True, slots=True)
class AskForUsage:
    """A provider tells what a stream cost only when it is asked to."""

    def apply(self, request: Request) -> Request:
        if not (request.generates and request.body.get("stream")):
            return request
        return request.with_fields(stream_options={**section(request.body, "stream_options"), "include_usage": True})


# The repairs are last, so that they cover what the others have added.
ORDER: tuple[type, ...] = (
    KeepPrefix,
    Compact,
    Recall,
    ApplySettings,
    Resample,
    Correct,
    AskForCalls,
    EnforceChoice,
    Continue,
    LimitOutput,
    SetWindow,
    AskForUsage,
    Repair,
)


def render(request: Request, edits: Iterable[Edit]) -> Rendered:
    """Applies the edits in ORDER, and those of one kind as they were given."""
    applied = []
    impossible = []
    for edit in sorted(edits, key=lambda edit: ORDER.index(type(edit))):
        edited = edit.apply(request)
        if edited is None:
            impossible.append(edit)
        elif edited is not request:
            request = edited
            applied.append(edit)
    return Rendered(request, tuple(applied), tuple(impossible))
