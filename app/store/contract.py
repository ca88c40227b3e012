"""What every store offers. Every value expires, and may be gone at any time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

import msgspec

COUNTERS_LAST = 400 * 24 * 3600  # seconds after the last addition

T = TypeVar("T")


class Records(Protocol):
    """Unlike values, these are no cache: a save is awaited, and every replica then sees it. None is ever changed."""

    async def save(self, kind: str, values: Mapping[str, bytes], seconds: float, most_bytes: int) -> bool:
        """The oldest of that kind go, until it has at most so many bytes. False where they were not saved."""

    async def fetch(self, keys: Sequence[str]) -> list[bytes | None] | None:
        """None where the store cannot say."""

    async def delete(self, keys: Sequence[str]) -> bool: ...

    async def latest(self, kind: str, most: int) -> list[bytes]:
        """The newest first."""


class Store(Protocol):
    """A key is `kind:name`, and a value is JSON. Writes never wait, and no call raises."""

    problem: str | None  # why it is not sharing
    faults: Counter[str]
    is_lasting: bool  # it outlives the process

    @property
    def records(self) -> Records: ...

    async def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    def put(self, key: str, value: bytes, seconds: float) -> None: ...

    def touch(self, key: str, seconds: float) -> None:
        """Makes a value last so many seconds from now, without writing it again. What is gone stays gone."""

    def forget(self, key: str) -> None: ...

    def add(self, table: str, field: str, amount: int) -> None:
        """To a counter, which stops at zero. A table is `kind:day`, and is never pushed out before its time."""

    async def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool | None:
        """In one atomic and durable step, if the counter is now at most `most`. None where the store cannot say."""

    async def counters(self, table: str) -> dict[str, int] | None:
        """None where the store cannot say."""

    async def aclose(self) -> None: ...


def decoded(value: bytes | None, kind: type[T]) -> T | None:
    """A value that is not what it should be is as good as none."""
    try:
        return None if value is None else msgspec.json.decode(value, type=kind)
    except (ValueError, RecursionError):
        return None
