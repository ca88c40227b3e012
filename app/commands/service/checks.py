"""Whether a config would start under a supervisor, which has none of the shell's variables."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from app.commands.configured import export_env_file
from app.commands.nearby import is_failwise, local_url, visit
from app.config import Config, ConfigError, load_config
from app.config.env_file import env_file_of, read_env_file
from app.fleet.fleet import Fleet
from app.server.uvicorn import listen_on
from app.service import Service
from app.store.opening import open_store

NOT_SETTINGS = ("FAILWISE_CONFIG", "FAILWISE_KEY")


def config_for_service(file: Path) -> Config:
    in_file = read_env_file(file, {})
    ours = (name for name, value in os.environ.items() if name.startswith("FAILWISE_") and value.strip())
    if lost := sorted(name for name in ours if name not in in_file and name not in NOT_SETTINGS):
        cure = f"move that to {env_file_of(file)}, or unset it"
        raise ConfigError(f"the service would not see {', '.join(lost)} from this shell; {cure}")
    try:
        config = load_config(file, environ={})
    except ConfigError as error:
        load_config(file)  # raises a cause that the shell's variables do not hide
        raise ConfigError(f"{error}\nThe service has none of this shell's variables.") from None
    if not config.listen.port:
        raise ConfigError(config.describe(("listen",), "a service needs a fixed port, for its clients and its state"))
    return config


def refuse_what_would_not_start(file: Path, config: Config, is_running: bool) -> None:
    if not (is_running and asyncio.run(is_failwise(local_url(config.listen)))):
        listen_on(config.listen).close()
    export_env_file(file)
    asyncio.run(_open_state_and_plugins(config))


async def _open_state_and_plugins(config: Config) -> None:
    if config.state:  # a default file that is unusable stops no start
        await open_store(config.state, time.monotonic).aclose()
    async with contextlib.aclosing(Service(Fleet(config))) as service:
        await service.plugins.load()


def answers(config: Config) -> bool:
    """By /health, which leaves no line in the log."""

    async def ask() -> bool:
        async with visit(local_url(config.listen)) as server:
            return (await server.call("/health")).status == 200
        return False

    return asyncio.run(ask())
