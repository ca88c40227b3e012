"""Runs a plugin's code where it can hold up neither the service's event loop nor the exit."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from app.plugins.faults import Faults, Kind

P = ParamSpec("P")
T = TypeVar("T")


def _in_daemon(work: Callable[[], object]) -> None:
    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="failwise-plugin", daemon=True).start()


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Awaits, from any thread, what has to run on the given loop."""
    try:
        running = asyncio.run_coroutine_threadsafe(work, loop)
    except RuntimeError:
        work.close()
        raise
    return await asyncio.wrap_future(running)


class _Daemons(ThreadPoolExecutor):
    """For a plugin's asyncio.to_thread: Python waits at the exit for the threads of a real pool."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        _in_daemon(work)
        return future


class SideLoop:
    """An event loop on a thread of its own, started on first use. It lasts, so a plugin can keep a client on it."""

    def __init__(self, faults: Faults, kind: Kind) -> None:
        self._faults, self._kind = faults, kind
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()
        self._stopped = False

    def get(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._stopped:
                raise RuntimeError("failwise has stopped")
            if self._loop is None:
                self._loop = loop = asyncio.new_event_loop()
                loop.set_default_executor(_Daemons())
                loop.set_exception_handler(self._report_stray)
                _in_daemon(lambda: self._run(loop))
            return self._loop

    def stop(self) -> None:
        with self._starting:
            if self._loop and not self._stopped:
                self._loop.call_soon_threadsafe(self._loop.stop)
            self._stopped = True

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._stopped:
            with suppress(SystemExit, KeyboardInterrupt):  # Raised in a plugin's own task, these end run_forever.
                loop.run_forever()
        loop.close()

    def _report_stray(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """asyncio's own report would quote the exception."""
        if not self._stopped:
            self._faults.report(self._kind, "in a background task", context.get("exception"))


class PluginCall:
    """One call of a plain or async function. It has ended only when the plugin's code really has."""

    def __init__(self, function: Callable[[], object], side: SideLoop) -> None:
        self.value: Any = None
        self.error: BaseException | None = None
        self.ended = asyncio.Event()
        self._home, self._side = asyncio.get_running_loop(), side
        self._task: asyncio.Task[Any] | None = None
        self._cancelled = False
        try:
            _in_daemon(lambda: self._run(function))
        except RuntimeError as error:  # The system has no thread to give.
            self._end(error=error)

    async def ends_within(self, seconds: float) -> bool:
        """When the wait ends first, a coroutine is cancelled. Nothing can stop a plain function."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.ended.wait()
            return self.ended.is_set()
        finally:
            self._cancel()

    def _cancel(self) -> None:
        self._cancelled = True
        if (task := self._task) and not task.done():
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)

    def _run(self, function: Callable[[], object]) -> None:
        try:
            value = function()
            if inspect.isawaitable(value):
                loop = self._side.get()
                asyncio.run_coroutine_threadsafe(self._await(value), loop)
            else:
                self._end(value)
        except BaseException as error:
            self._end(error=error)

    async def _await(self, awaitable: Awaitable[object]) -> None:
        self._task = asyncio.current_task()
        if self._cancelled and self._task:
            self._task.cancel()
        try:
            self._end(await awaitable)
        except BaseException as error:
            self._end(error=error)

    def _end(self, value: object = None, error: BaseException | None = None) -> None:
        self.value, self.error = value, error
        with suppress(RuntimeError):  # The service's loop has closed.
            self._home.call_soon_threadsafe(self.ended.set)


class Background:
    """Tasks that nobody awaits until the stop."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def finish(self, seconds: float) -> None:
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=seconds)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
