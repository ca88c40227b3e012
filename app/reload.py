"""Applies edits of the config file while the service runs."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from app.config import Config, ConfigError
from app.observe.logs import log
from app.service import Service

POLL_EVERY = 0.5  # seconds
NEED_A_RESTART = ("listen", "plugins", "state")

Load = Callable[[str | None], Config]  # given an address, it loads as if --listen had named it
Stamp = tuple[int, int, int] | None


class Reloader:
    def __init__(self, service: Service, file: Path | None, load: Load, loaded: Stamp) -> None:
        """`loaded` is the file's stamp from before the running config was read."""
        self._service, self._file, self._load, self._loaded = service, file, load, loaded
        self._asked = asyncio.Event()

    def ask(self) -> None:
        self._asked.set()

    async def watch(self) -> None:
        seen = self._loaded
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), POLL_EVERY)
            before, seen = seen, stamp_of(self._file)
            # A file that is still being written can be valid and lack its keys, so it must rest for one poll.
            if self._asked.is_set() or seen == before != self._loaded:
                self._asked.clear()
                self._loaded = seen
                await self.reload()

    async def reload(self) -> None:
        service = self._service
        try:
            config, pending = await asyncio.to_thread(self._read, service.config)
            service.reconfigure(config)
        except ConfigError as error:
            service.config_error = str(error)
            log("config not reloaded; the old one stays", logging.ERROR, detail=service.config_error)
        except Exception:
            service.config_error = "a fault in failwise; see the log"
            log("config not reloaded; the old one stays", logging.ERROR, trace=True)
        else:
            service.config_error, service.needs_restart = None, pending
            log("config reloaded")
            if pending:
                log("a change needs a restart", logging.WARNING, keys=", ".join(pending))

    def _read(self, running: Config) -> tuple[Config, list[str]]:
        config = self._load(None)
        pending = [key for key in NEED_A_RESTART if getattr(config, key) != getattr(running, key)]
        if "listen" in pending:  # the keys must suit the address that we are still on
            config = self._load(str(running.listen))
        return config.model_copy(update={key: getattr(running, key) for key in pending}), pending


def stamp_of(file: Path | None) -> Stamp:
    try:
        state = file.stat() if file else None
    except OSError:
        return None
    return (state.st_mtime_ns, state.st_size, state.st_ino) if state else None
