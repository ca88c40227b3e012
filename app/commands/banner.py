"""What `failwise serve` prints once it knows its backends."""

import logging
import sys

from app.core.logs import JsonLines, printable, write_line
from app.core.masking import Mask
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from engines.chat.json import Json

MAX_SHOWN = 12  # models of one backend


async def announce(fleet: Fleet, url: str, style: str) -> None:
    await fleet.wait_until_probed()
    mask = Mask.of(fleet.config)
    backends = [_facts(backend, mask) for backend in fleet.backends.values()]
    facts = {"base_url": f"{url}/v1", "page": f"{url}/", "backends": backends}
    write_line(sys.stdout, _as_json(facts) if style == "json" else _as_text(facts))


def _facts(backend: Backend, mask: Mask) -> Json:
    inventory, problem = backend.inventory, backend.problem
    return {
        "name": backend.name,
        "url": backend.config.url,
        "engine": backend.engine.name if inventory else None,
        "problem": problem and f"{problem.cause or problem.reason}: {mask.words(problem.message)}",
        "models": {name: backend.window(name) for name in (inventory.models if inventory else ())},
    }


def _as_json(facts: Json) -> str:
    return JsonLines().format(logging.makeLogRecord({"msg": "serving", "levelname": "INFO", "fields": facts}))


def _as_text(facts: Json) -> str:
    lines = ["", f"Base URL     {facts['base_url']}", f"Status page  {facts['page']}"]
    for backend in facts["backends"]:
        lines += ["", f"{backend['name']}  {backend['url']}  {backend['engine'] or ''}".rstrip()]
        lines += [f"  not up ({backend['problem']})"] if backend["problem"] else _model_lines(backend["models"])
    return "\n".join(map(printable, [*lines, ""]))


def _model_lines(windows: dict[str, int | None]) -> list[str]:
    shown = list(windows)[:MAX_SHOWN]
    width = max(map(len, shown), default=0)
    lines = [f"  {name:<{width}}  {window_text(windows[name])}" for name in shown]
    if len(windows) > MAX_SHOWN:
        lines.append(f"  and {len(windows) - MAX_SHOWN} more")
    return lines or ["  lists no models"]


def window_text(window: int | None) -> str:
    return f"{window:,} tokens" if window else "window not known"
