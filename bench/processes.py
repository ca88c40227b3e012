"""Starting the programs that are measured, and reading what they use."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[1]
MIB = 2**20


class BenchError(Exception):
    """Something could not be measured."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def environment() -> dict[str, str]:
    """Without the settings that would redirect a child."""
    return {name: value for name, value in os.environ.items() if not re.match(r"(?i)failwise_|.*_proxy$", name)}


class Usage:
    """What a process and its children use."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)

    @classmethod
    def of_listener(cls, port: int) -> "Usage":
        # One process at a time, because macOS shows the whole machine's sockets only to root.
        for process in sorted(psutil.process_iter(["create_time"]), key=lambda each: each.info["create_time"] or 0):
            with contextlib.suppress(psutil.Error):
                if any(c.status == psutil.CONN_LISTEN and c.laddr.port == port for c in process.net_connections()):
                    return cls(process.pid)
        raise BenchError(f"no process of this user listens on port {port}, so its CPU and memory cannot be read")

    def _family(self) -> list[psutil.Process]:
        return [self._root, *self._root.children(recursive=True)]

    def cpu(self) -> float:
        """Seconds, with those of children that have ended."""
        return float(sum(sum(process.cpu_times()[:4]) for process in self._family()))

    def memory(self) -> int:
        return sum(process.memory_info().rss for process in self._family())

    def descriptors(self) -> tuple[int, set[object]]:
        """How many are open, and which of them are connections. A socket that was reset is only in the count."""
        return self._root.num_fds(), {(each.fd, each.laddr, each.raddr) for each in self._root.net_connections()}

    async def peak_memory(self, work: "asyncio.Future[Any]") -> int:
        """The most that a fresh process has held by the end of this work."""
        peak = 0
        while not work.done():
            peak = max(peak, self._root.memory_info().rss)
            await asyncio.wait([work], timeout=0.002)
        if sys.platform == "linux":  # its own high-water mark also has the peaks between two samples
            status = Path(f"/proc/{self._root.pid}/status").read_text()
            peak = max(peak, int(status.partition("VmHWM:")[2].split()[0]) * 1024)
        return peak


class Program:
    """A server that runs in `folder` for the length of a `with` block, with its output in a file there."""

    def __init__(self, command: Sequence[str], port: int, folder: Path, env: dict[str, str] | None = None) -> None:
        self.port, self.url, self.log = port, f"http://127.0.0.1:{port}", folder / f"{port}.log"
        try:
            with self.log.open("wb") as log:
                self.process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment() | {"XDG_STATE_HOME": str(folder / "state")} | (env or {}),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            last_words = self.log.read_text(errors="replace")[-1000:].strip()
            raise BenchError(f"the server for {self.url} exited with {self.process.returncode}:\n{last_words}")

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextlib.contextmanager
def failwise(folder: Path, config: dict[str, Any]) -> Iterator[Program]:
    """This checkout's failwise. Its config is folder/failwise.yaml."""
    port = free_port()
    (folder / "failwise.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "app", "serve", "--config", "failwise.yaml", "--listen", f"127.0.0.1:{port}"]
    with Program(command, port, folder, {"PYTHONPATH": str(ROOT)}) as program:
        yield program
