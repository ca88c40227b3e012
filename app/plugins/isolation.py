"""Runs a plugin's code where it can hold up neither the service's event loop nor the exit, and reports its faults."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from app.core.logs import logger

Kind = Literal["load", "hook", "hook_timeout", "hook_dropped", "clone", "compress", "shutdown"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    load_seconds: float = 15
    hook_seconds: float = 60  # on top of the longest timeout among the plugin's tasks
    hook_calls: int = 16  # of one callback, at once
    backlog_calls: int = 1000  # of one callback, waiting or under way
    backlog_bytes: int = 64 << 20
    drain_seconds: float = 10
    clone_seconds: float = 10
    compress_timeouts: float = 2  # times the compression task's, so that an engine outlives a call that timed out
    conversations: int = 1000
    idle_seconds: float = 3600
    sweep_seconds: float = 60
    shutdown_seconds: float = 5


class PluginError(Exception):
    """A call into a plugin failed. The text is failwise's own. What the plugin raised, if anything, is the cause."""


class _DaemonThreads(ThreadPoolExecutor):
    """A daemon thread for each call, because Python waits at the exit for the threads of a real pool."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        _start_daemon(work)
        return future


def _start_daemon(work: Callable[[], object]) -> None:
    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="failwise-plugin", daemon=True).start()


class Worker:
    """Serves a plugin's hooks, or one of its engines. Its event loop lasts, so a plugin can keep a client on it."""

    def __init__(self, plugin: str, kind: Kind, count: Callable[[str, str], None]) -> None:
        self.plugin = plugin
        self.count = count
        self.is_draining = False
        self._kind = kind  # of a fault in a task that the plugin started itself
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()
        self._stopped = False
        self._background: set[asyncio.Task[None]] = set()

    def report(self, kind: Kind, cause: str = "", error: BaseException | None = None) -> None:
        """Counts and logs a fault. The log gives an error's type and place, never its text."""
        self.count(self.plugin, kind)
        fields = {"plugin": self.plugin, "kind": kind, "cause": cause}
        logger.warning("plugin failed", exc_info=error, extra={"fields": fields})

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Starts a task on the service's loop, which only `drain` waits for."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def drain(self, seconds: float) -> None:
        self.is_draining = True
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._background, return_exceptions=True), seconds)

    def loop(self) -> asyncio.AbstractEventLoop:
        """The loop for the plugin's coroutines. It starts on first use, on a thread of its own."""
        with self._starting:
            if self._stopped:
                raise RuntimeError("failwise has stopped")
            if self._loop is None:
                self._loop = loop = asyncio.new_event_loop()
                loop.set_default_executor(_DaemonThreads())
                loop.set_exception_handler(self._report_stray)
                _start_daemon(lambda: self._run(loop))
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
        """Replaces asyncio's own report, which would quote the exception."""
        if not self._stopped:
            self.report(self._kind, "in a background task", context.get("exception"))


class PluginCall:
    """One call of a plain or async function. It has ended only when the plugin's code really has."""

    def __init__(self, function: Callable[[], object], worker: Worker) -> None:
        self.value: Any = None
        self.ended = asyncio.Event()
        self._error: BaseException | None = None
        self._service_loop = asyncio.get_running_loop()
        self._task: asyncio.Task[Any] | None = None
        self._cancelled = False
        try:
            _start_daemon(lambda: self._run(function, worker))
        except RuntimeError as error:  # The system has no thread to give.
            self._end(error=error)

    async def result(self, seconds: float) -> Any:
        """Gives the value, or raises PluginError. The call then forgets both, as they may hold a history."""
        await self.wait(seconds)
        try:
            if self._error is not None:
                raise PluginError from self._error
            return self.value
        finally:
            self.value = self._error = None

    async def wait(self, seconds: float) -> None:
        """Raises PluginError if the call goes on. A coroutine is then cancelled. Nothing can stop a plain function."""
        try:
            async with asyncio.timeout(seconds):
                await self.ended.wait()
        except TimeoutError:
            if not self.ended.is_set():
                raise PluginError(f"still running after {seconds:g} s") from None
        finally:
            self._cancelled = True
            if (task := self._task) and not task.done():
                with suppress(RuntimeError):  # Its loop has closed.
                    task.get_loop().call_soon_threadsafe(task.cancel)

    def _run(self, function: Callable[[], object], worker: Worker) -> None:
        try:
            value = function()
            if inspect.isawaitable(value):
                loop = worker.loop()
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
        self.value = value
        self._error = error
        with suppress(RuntimeError):  # The service's loop has closed.
            self._service_loop.call_soon_threadsafe(self.ended.set)
