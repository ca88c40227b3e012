"""Keeps a backend's learned speeds in the store, so that they outlive a restart."""

import time
from collections.abc import Callable

import msgspec

from app.fleet.backend import Backend
from app.scheduling.speeds import Speeds
from app.store.contract import Store, decoded

KEPT_FOR = 30 * 24 * 3600  # seconds


class Saved(msgspec.Struct, frozen=True):
    speeds: Speeds
    measured_at: float  # seconds since 1970


class SavedSpeeds:
    def __init__(self, store: Store, backend: Backend, clock: Callable[[], float]) -> None:
        self._store, self._performance, self._clock = store, backend.performance, clock
        self._key = f"speeds:{backend.config.url}"
        self._saved: dict[str, tuple[Speeds, float]] = {}

    async def restore(self) -> None:
        [value] = await self._store.get([self._key])
        for model, saved in (decoded(value, dict[str, Saved]) or {}).items():
            self._performance.restore(model, saved.speeds, age=max(0, time.time() - saved.measured_at))
        self._saved = self._performance.measured()

    def save_if_changed(self) -> None:
        if (measured := self._performance.measured()) != self._saved:
            self._saved, offset = measured, time.time() - self._clock()
            value = {
                model: Saved(speeds, at + offset) for model, (speeds, at) in measured.items() if model.isprintable()
            }
            self._store.put(self._key, msgspec.json.encode(value), KEPT_FOR)
