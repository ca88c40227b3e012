"""Checks of this machine's side: the listen address, the shared state and the plugins."""

import asyncio
import contextlib
import errno
import logging
import os
import time

from app.accounts.spending import Closed, daily_caps, spent_table, used_up, utc_day
from app.commands.doctor.findings import Finding, ok, problem, warning
from app.commands.nearby import is_failwise, local_url
from app.commands.tasks import load_tasks
from app.config import Config, ConfigError, Listen
from app.config.values import IN_MEMORY
from app.core import logs
from app.core.masking import Mask
from app.server.uvicorn import listen_on
from app.store.opening import default_state_file, open_store, stored_counters
from app.store.sqlite import counters_in_file

STATE_WRITES_WITHIN = 0.5  # seconds


def check_default_state(config: Config) -> Finding:
    """It only looks: a file that was made here could belong to another user than the service's."""
    path = default_state_file(config.listen.port)
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    is_capped = bool(daily_caps(config))
    try:
        if not (os.access(nearest, os.W_OK) and (nearest == path or nearest.is_dir())):
            raise ConfigError(f"{nearest} cannot be written to")
        if nearest == path and path.stat().st_size:
            counters_in_file(path, [spent_table(utc_day())])
    except ConfigError as error:
        text = f"{error}, so nothing outlives a restart{', and capped backends are closed' * is_capped}"
        return (problem if is_capped else warning)(text, "mend that, or name a file with `state`")
    return ok(f"kept in {path}" if nearest == path else f"`serve` will create {path}")


async def check_state(url: str) -> Finding:
    if "://" not in url and not os.path.lexists(url) and os.access(os.path.dirname(url) or ".", os.W_OK):
        return ok("`serve` will create the file")  # made here, it could belong to another user
    try:
        store = open_store(url, time.monotonic)
    except ConfigError as error:
        cause, *to_copy = str(error).split("\n")
        return problem(cause, "\n".join(["correct that, or remove state", *to_copy]))
    async with contextlib.aclosing(store):
        store.put("doctor:check", b"true", 10)
        await asyncio.sleep(STATE_WRITES_WITHIN)
        await store.get(["doctor:check"])
        if store.problem:
            cure = "the address and the password in state, and that the server runs" if "://" in url else "that file"
            return problem(store.problem, f"check {cure}")
    return ok("it takes writes and answers reads")


async def closed_by_caps(config: Config) -> dict[str, Closed]:
    """A state that cannot be read has a finding of its own."""
    counts: dict[str, int] = {}
    if daily_caps(config) and config.state != IN_MEMORY:
        with contextlib.suppress(ConfigError):
            state = config.state or str(default_state_file(config.listen.port))
            (counts,) = await stored_counters(state, [spent_table(utc_day())])
    return used_up(config, counts)


async def check_listen(listen: Listen) -> Finding:
    try:
        listen_on(listen).close()
    except ConfigError as error:
        if _is_taken(error) and await is_failwise(local_url(listen)):
            return ok(f"a failwise is already listening on {listen}")
        return problem(str(error), "stop what holds that port, or choose another address with `listen` or --listen")
    return ok(f"{listen} is free")


def _is_taken(error: ConfigError) -> bool:
    """Any other refusal may mean that the address is another machine's."""
    return isinstance(error.__context__, OSError) and error.__context__.errno == errno.EADDRINUSE


async def check_plugins(config: Config) -> tuple[list[Finding], dict[str, str]]:
    """The findings, and the model of each auxiliary task."""
    outcomes = _PluginOutcomes(Mask.of(config))
    logs.logger.addHandler(outcomes)
    logs.logger.propagate = False
    try:
        return outcomes.findings, {task["key"]: task["model"] for task in await load_tasks(config)}
    except ConfigError as error:
        return [*outcomes.findings, problem(str(error), "correct that setting: failwise will not start with it")], {}
    finally:
        logs.logger.removeHandler(outcomes)
        logs.logger.propagate = True


class _PluginOutcomes(logging.Handler):
    """Loading tells its outcome only to the log, since a broken plugin does not stop the service."""

    def __init__(self, mask: Mask) -> None:
        super().__init__()
        self.findings: list[Finding] = []
        self._mask = mask

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        plugin = fields.get("plugin")
        cause = self._mask.keys(str(fields.get("cause") or fields.get("kind")))
        match record.msg:
            case "plugin loaded":
                self.findings.append(ok(f"the plugin {plugin} loads"))
            case "plugin failed":
                cure = "mend it, install it in failwise's environment, or take it out of `plugins`"
                self.findings.append(problem(f"the plugin {plugin} failed: {cause}", cure))
            case "setting ignored":
                self.findings.append(warning(cause, "mend the plugin that provides it, or correct the name"))
