"""Tool calls, put together from their fragments."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from app.core.answer import new_id
from classifier import Fault
from engines.inference import Broken, Json

MAX_CALLS = 1024


@dataclass(slots=True)
class Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)


class ToolCalls:
    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._open: dict[int, Call] = {}

    def add(self, fragments: list[Any]) -> int:
        """Returns about how many bytes were kept."""
        for fragment in fragments:
            function = (fragment.get("function") or {}) if isinstance(fragment, dict) else None
            if not isinstance(function, dict) or not isinstance(fragment.get("index") or 0, int):
                raise Broken.by(Fault.GARBLED, "a tool call has the wrong shape")
            self._extend(fragment, function)
        return len(msgspec.json.encode(fragments))

    def _extend(self, fragment: Json, function: Json) -> None:
        index, call_id, name = fragment.get("index") or 0, str(fragment.get("id") or ""), function.get("name") or ""
        call = self._open.get(index)
        # Some servers give every call the index 0, and tell them apart by id.
        if call is None or (name and call.id and call_id not in ("", call.id)):
            if len(self._calls) >= MAX_CALLS:
                raise Broken.by(Fault.GARBLED, f"more than {MAX_CALLS} tool calls")
            call = self._open[index] = Call()
            self._calls.append(call)
        call.id = call.id or call_id
        if name != call.name:  # some repeat the name in every fragment
            call.name += str(name)
        if (arguments := function.get("arguments")) is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode())
        call.extra |= {k: v for k, v in fragment.items() if v and k not in ("index", "id", "function")}

    def whole(self) -> list[Json]:
        return [
            {
                "id": call.id or new_id("call_"),
                "type": "function",
                "function": {"name": call.name, "arguments": "".join(call.arguments)},
                **call.extra,
            }
            for call in self._calls
        ]
