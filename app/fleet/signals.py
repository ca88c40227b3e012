"""Wakes waiting requests when something that they care about has changed."""

import asyncio
from collections.abc import Collection
from itertools import islice


class Signal:
    def __init__(self) -> None:
        self.listeners: dict[asyncio.Future[bool], None] = {}  # in order, so that the oldest wakes first

    def notify(self, most: int | None = None) -> None:
        for listener in list(islice(self.listeners, most)):
            del self.listeners[listener]
            _wake(listener, True)


async def wait_for_any(signals: Collection[Signal], seconds: float | None = None) -> bool:
    """True at the first notice, or False after so many seconds."""
    loop = asyncio.get_running_loop()
    woken: asyncio.Future[bool] = loop.create_future()
    timer = None if seconds is None else loop.call_later(seconds, _wake, woken, False)
    for signal in signals:
        signal.listeners[woken] = None
    try:
        return await woken
    finally:
        if timer:
            timer.cancel()
        for signal in signals:
            signal.listeners.pop(woken, None)


def _wake(listener: asyncio.Future[bool], is_notice: bool) -> None:
    if not listener.done():
        listener.set_result(is_notice)
