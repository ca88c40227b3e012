"""What a box holds, and what it remembers of each request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Model:
    window: int = 8192
    loaded: bool = True
    pinned: bool = False
    sees: bool = False
    size: int = 4 * 2**30
    last_used: float | None = None
    active: int = 0


@dataclass
class Received:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    raw: bytes = field(repr=False)
    body: Json = field(repr=False)  # the JSON object, or a multipart form's fields
    reused: bool = False  # its connection had carried an earlier request
    tokens: int = 0  # the prompt's size, as the box counts
    truncated: bool = False  # history was dropped in silence
    hung_up: bool = False  # the caller left before the end

    @property
    def model(self) -> str:
        return str(self.body.get("model", ""))

    @property
    def messages(self) -> list[Json]:
        return list(self.body.get("messages", []))

    @property
    def stream(self) -> bool:
        return bool(self.body.get("stream"))
