"""A model as Ollama lists and shows it. Some apps decode these strictly, so what is not known is empty, not absent."""

import hashlib
import re
from datetime import UTC, datetime

from app.core.context import Route
from app.fleet.fleet import Fleet
from engines.chat.json import Json

ARCHITECTURE = "failwise"  # apps look the window up under it
FOR_VECTORS = re.compile(r"embed|\b(?:bge|e5|gte)\b|minilm", re.IGNORECASE)
LACKED_AS = {"tools": "tools", "vision": "image", "thinking": "thinking"}
NEVER = "2318-01-01T00:00:00Z"  # about as Ollama writes it


def tag(fleet: Fleet, route: Route, started: int) -> Json:
    name = route.name if ":" in route.name else f"{route.name}:latest"
    able = _capabilities(fleet, route)
    return {
        "name": name,
        "model": name,
        "modified_at": datetime.fromtimestamp(started, UTC).isoformat().replace("+00:00", "Z"),
        "size": max((fleet.backends[each.backend].describe(each.model).size for each in route.targets), default=0),
        "digest": hashlib.sha256(route.name.encode()).hexdigest(),
        "details": dict.fromkeys(("parent_model", "format", "parameter_size", "quantization_level"), "")
        # Enchanted offers images only to a model with a vision encoder among its families.
        | {"family": ARCHITECTURE, "families": [ARCHITECTURE, "clip"] if "vision" in able else [ARCHITECTURE]},
        "capabilities": able,
    }


def running(fleet: Fleet, route: Route, started: int) -> Json | None:
    backends = ((fleet.backends[target.backend], target.model) for target in route.targets)
    if not any(backend.up and backend.describe(model).loaded for backend, model in backends):
        return None
    row = tag(fleet, route, started)
    return row | {"expires_at": NEVER, "size_vram": row["size"], "context_length": fleet.largest_window(route) or 0}


def shown(fleet: Fleet, route: Route, started: int) -> Json:
    row = tag(fleet, route, started)
    info: Json = {"general.architecture": ARCHITECTURE, "general.basename": route.name, "general.parameter_count": 0}
    if window := fleet.largest_window(route):
        info[f"{ARCHITECTURE}.context_length"] = window
    told = {name: row[name] for name in ("modified_at", "details", "capabilities")}
    return {"modelfile": "", "parameters": "", "template": "", "model_info": info, **told}


def _capabilities(fleet: Fleet, route: Route) -> list[str]:
    """Few boxes tell. An app hides what is not claimed, so all is claimed that some target is not known to lack."""
    if FOR_VECTORS.search(route.name):
        return ["embedding"]
    lacks = [fleet.backends[target.backend].describe(target.model).lacks for target in route.reachable]
    return ["completion", *(name for name, lack in LACKED_AS.items() if any(lack not in its for its in lacks))]
