"""An event loop on virtual time, with no threads, so that a run is quick and can be repeated."""

import asyncio
import selectors


class Clock(selectors.SelectSelector):
    """Where the loop would sleep, the time moves on."""

    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is set"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = Clock()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def run_in_executor(self, executor, job, *args):
        async def inline():
            return job(*args)

        return self.create_task(inline())

    def advance(self, seconds=0.001):
        """Time moves only once nothing is ready to run, so even the default lets everything settle."""
        self.run_until_complete(asyncio.sleep(seconds))
