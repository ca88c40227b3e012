"""Applies edits of the config file, and of the `env` beside it, while the service runs."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from app.config import Config, ConfigError, find_config
from app.config.env_file import env_file_of
from app.core.logs import log
from app.service import Service

POLL_EVERY = 0.5  # seconds
NEED_A_RESTART = ("listen", "plugins", "state")
NAME_A_PLUGINS_PARTS = ("compression", "tasks")

Load = Callable[[Path | None, str | None], Config]  # given an address, it loads as if --listen had named it
FileStamp = tuple[int, int, int] | None
Stamp = tuple[FileStamp, FileStamp] | None


class Reloader:
    def __init__(self, service: Service, file: Path | None, load: Load, loaded: Stamp) -> None:
        """`loaded` is the file's stamp from before the running config was read."""
        self._service = service
        self._file = file
        self._load = load
        self._loaded = loaded
        self._asked = asyncio.Event()

    def ask(self) -> None:
        self._asked.set()

    async def watch(self) -> None:
        seen = self._loaded
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_EVERY):
                    await self._asked.wait()
            if self._asked.is_set():  # a file written since the start is taken up only when asked for
                self._file = self._file or find_config(only_here=True)
            before = seen
            seen = stamp_of(self._file)
            # A file that is still being written can be valid and lack its keys, so it must rest for one poll.
            if self._asked.is_set() or seen == before != self._loaded:
                self._asked.clear()
                self._loaded = seen
                await self.reload()

    async def reload(self) -> None:
        service = self._service
        running = self._service.config
        try:
            pending = self._apply(await asyncio.to_thread(self._read, running), running)
        except ConfigError as error:
            service.config_error = str(error)
            log("config not reloaded; the old one stays", logging.ERROR, detail=service.config_error)
        except Exception:
            service.config_error = "a fault in failwise; see the log"
            log("config not reloaded; the old one stays", logging.ERROR, trace=True)
        else:
            service.config_error = None
            service.needs_restart = pending
            log("config reloaded")
            if pending:
                log("a change needs a restart", logging.WARNING, keys=", ".join(pending))
            if running.api_keys and not service.config.api_keys:
                log("api_keys is now empty, so clients need no key", logging.WARNING)

    def _read(self, running: Config) -> Config:
        config = self._load(self._file, None)
        if config.listen != running.listen:  # the keys must suit the address that we are still on
            try:
                self._load(self._file, str(running.listen))
            except ConfigError as error:
                cause = f"`listen` changes only at a restart, and until then: {error}"
                raise ConfigError(f"{config.place('listen')}: {cause}") from None
        return config

    def _apply(self, edited: Config, running: Config) -> list[str]:
        """Gives the keys that wait for a restart."""
        try:
            return self._apply_except(NEED_A_RESTART, edited, running)
        except ConfigError:
            if edited.plugins == running.plugins:
                raise
        # The engine or task that it names may come with the plugin that is not loaded yet.
        return self._apply_except(NEED_A_RESTART + NAME_A_PLUGINS_PARTS, edited, running)

    def _apply_except(self, keys: tuple[str, ...], edited: Config, running: Config) -> list[str]:
        held = {key: getattr(running, key) for key in keys if getattr(edited, key) != getattr(running, key)}
        self._service.reconfigure(edited.model_copy(update=held))
        return list(held)


def stamp_of(file: Path | None) -> Stamp:
    return (_file_stamp(file), _file_stamp(env_file_of(file))) if file else None


def _file_stamp(file: Path) -> FileStamp:
    try:
        state = file.stat()
    except OSError:
        return None
    return state.st_mtime_ns, state.st_size, state.st_ino
