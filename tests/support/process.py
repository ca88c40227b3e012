"""Child processes, ports and waiting, for tests that share an event loop with their boxes."""

import asyncio
import contextlib
import inspect
import itertools
import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).resolve().parents[2]
_ports = itertools.count(os.getpid() * 100)


def free_port():
    """A port below the ephemeral range, where no box or outgoing connection can take it before the child binds."""
    while True:
        port = 20_000 + next(_ports) % 12_000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


async def eventually(condition, timeout=15):
    """Poll a plain or async callable until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"still false after {timeout} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)


def clean_environment():
    """The caller's environment without the settings that would redirect a child under test."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("FAILWISE_") and not name.lower().endswith("_proxy") and name != "PYTHONPATH"
    }


class Server:
    """A child process that serves HTTP on loopback, with its output in a file."""

    def __init__(self, command, port, log_path, *, env=None, cwd=None):
        self.command, self.port, self.log_path = [str(part) for part in command], port, log_path
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.AsyncClient(base_url=self.url, trust_env=False, timeout=60)
        self.process = None
        self._env, self._cwd = clean_environment() | (env or {}), cwd

    @property
    def log(self):
        return self.log_path.read_text(encoding="utf-8", errors="replace")

    async def start(self, wait=True):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self._env, cwd=self._cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        if wait:
            await eventually(self._is_healthy, timeout=60)
        return self

    async def _is_healthy(self):
        assert self.process.poll() is None, f"{self.command[0]} exited with {self.process.returncode}:\n{self.log}"
        try:
            return (await self.http.get("/health", timeout=2)).status_code == 200
        except httpx.TransportError:
            return False

    def signal(self, number):
        self.process.send_signal(number)

    async def exited(self, timeout=30):
        """Wait for the end, and give the exit status."""
        await eventually(lambda: self.process.poll() is not None, timeout)
        return self.process.returncode

    async def kill(self):
        if self.process and self.process.poll() is None:
            # A llama-server in router mode has children, which would outlive it.
            for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            await self.exited()

    async def close(self):
        await self.http.aclose()
        await self.kill()
