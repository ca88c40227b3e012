"""Ollama, through its OpenAI-compatible routes.

Only /api/ps tells a window, and only for a loaded model. It has one row for each weights file, under the name that
loaded it first, so a copy or a derived model must be matched to that row. It also waits for any load to end.
"""

import re
from dataclasses import dataclass

from classifier import Fault, UpstreamError
from engines.chat.json import Json, count, rows, section
from engines.inference.contract import (
    MAX_MODELS,
    Engine,
    Fetch,
    Inventory,
    ModelInfo,
    ProbeResponse,
    as_window,
    listed_models,
)
from engines.inference.wire.openai import EffortWire

SMALLEST_DEFAULT_WINDOW = 4096
CLOUD = ModelInfo(judges_fit=True)  # it runs elsewhere, at its full window
CLOUD_NAME = re.compile(r":([^:/]*-)?cloud$")  # such a model needs no pull, so it may not be listed
WEIGHTS_FILE = re.compile(r"^FROM .*sha256[-:]([0-9a-f]{64})$", re.MULTILINE)
OWN_WINDOW = re.compile(r"^num_ctx +(\d{1,10})$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Modelfile:
    weights: str | None  # the hash of the file
    window: int | None  # where it sets its own


class OllamaWire(EffortWire):
    reports_usage = True
    may_omit_finish_reason = False

    def streams_the_same(self, body: Json) -> bool:
        return True

    def respell(self, body: Json) -> None:
        super().respell(body)
        if isinstance(messages := body.get("messages"), list):
            body["messages"] = list(map(_with_reasoning, messages))


class Ollama(Engine):
    name = "ollama"
    title = "Ollama"
    usual_ports = (11434,)
    wire = OllamaWire()
    owner = "library"
    answers_while_busy = True
    truncates_silently = True
    assumed_window = SMALLEST_DEFAULT_WINDOW
    sample_size = 1600  # it counts only by running the prompt

    def __init__(self) -> None:
        self._modelfiles: dict[str, Modelfile] = {}  # by digest, so they never go stale

    async def answers_as_itself(self, call: Fetch) -> bool:
        # Other servers imitate its /api routes, but few its greeting.
        return (await call("/")).body.startswith(b"Ollama is running")

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        names = [name for name, _ in listed_models(listing)]
        tags = {str(row.get("name")): row for row in rows((await call("/api/tags")).json(), "models")}
        cloud = {name: CLOUD for name in names if tags.get(name, {}).get("remote_host")}
        try:
            running = rows((await call("/api/ps")).json(), "models")
            local = {name: await self._info(call, tags.get(name, {"name": name}), running) for name in names}
        except UpstreamError as broken:
            if broken.failure.fault != Fault.SILENCE:
                raise
            return Inventory(dict.fromkeys(names, ModelInfo()) | cloud, is_partial=True)
        return Inventory(local | cloud)

    async def _info(self, call: Fetch, tag: Json, running: list[Json]) -> ModelInfo:
        for key in ("name", "digest"):
            if tag.get(key) and (runner := next((row for row in running if row.get(key) == tag[key]), None)):
                return _loaded(runner)
        for runner in running:
            if await self._shares(call, tag, runner):
                return _loaded(runner)
        return ModelInfo(loaded=False)

    async def _shares(self, call: Fetch, tag: Json, runner: Json) -> bool:
        """Whether this model would run on that one's runner as it is."""
        if not _kind(tag) or _kind(tag) != _kind(runner):
            return False
        ours = await self._modelfile(call, tag)
        theirs = await self._modelfile(call, runner)
        return bool(ours.weights) and ours.weights == theirs.weights and ours.window in (None, _loaded(runner).window)

    async def _modelfile(self, call: Fetch, row: Json) -> Modelfile:
        """/api/show loads nothing, but it parses the weights file's header, which is too slow for every probe."""
        digest = str(row.get("digest"))
        if known := self._modelfiles.get(digest):
            return known
        modelfile = _read_modelfile((await call("/api/show", {"model": row.get("name")})).json())
        if modelfile.weights and len(self._modelfiles) < MAX_MODELS:
            self._modelfiles[digest] = modelfile
        return modelfile

    def describe(self, inventory: Inventory, model: str) -> ModelInfo | None:
        if found := inventory.models.get(model) or inventory.models.get(f"{model}:latest"):
            return found
        name = model.lower()
        listed = (info for each, info in inventory.models.items() if each.lower() in (name, f"{name}:latest"))
        return next(listed, CLOUD if CLOUD_NAME.search(name) else None)

    async def count_tokens(self, call: Fetch, model: str, text: str) -> int | None:
        request = {"model": model, "prompt": text, "raw": True, "stream": False, "options": {"num_predict": 1}}
        return count((await call("/api/generate", request)).json().get("prompt_eval_count"))

    async def load(self, call: Fetch, model: str) -> None:
        (await call("/api/generate", {"model": model})).checked()
        await call("/api/ps")  # waits out another model's load, which the next probe has no time for


def _loaded(runner: Json) -> ModelInfo:
    return ModelInfo(as_window(runner.get("context_length")), loaded=True)


def _kind(row: Json) -> list[object]:
    """Models with one weights file agree in these."""
    details = section(row, "details")
    return [details[key] for key in ("family", "parameter_size", "quantization_level") if details.get(key)]


def _read_modelfile(shown: Json) -> Modelfile:
    weights = WEIGHTS_FILE.search(str(shown.get("modelfile")))
    asked = OWN_WINDOW.search(str(shown.get("parameters")))
    info = section(shown, "model_info")
    trained = as_window(info.get(f"{info.get('general.architecture')}.context_length"))
    window = min(int(asked[1]), trained or int(asked[1])) if asked else None
    return Modelfile(weights[1] if weights else None, window)


def _with_reasoning(message: object) -> object:
    if not (isinstance(message, dict) and isinstance(thought := message.get("reasoning_content"), str)):
        return message
    rest = {key: value for key, value in message.items() if key != "reasoning_content"}
    return rest | {"reasoning": message.get("reasoning") or thought}
