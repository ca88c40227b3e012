"""Ollama: by its own API from 0.12.6, and by its OpenAI-compatible routes before that.

Only /api/ps tells the window that a model is loaded with. It has one row for each weights file, under the name that
loaded it first, so a copy or a derived model must be matched to that row. It also waits for any load to end.
"""

import re
from dataclasses import dataclass, replace

from cachetools import LRUCache

from classifier import Fault, UpstreamError
from engines.chat.json import Json, count, rows, section
from engines.chat.tool_choice import EVERY_DEMAND
from engines.inference.contract import (
    MAX_MODELS,
    Engine,
    Fetch,
    Inventory,
    ModelInfo,
    ProbeResponse,
    as_window,
    listed_models,
    version_in,
)
from engines.inference.wire.ollama import NativeWire
from engines.inference.wire.openai import EffortWire

SMALLEST_DEFAULT_WINDOW = 4096
REFUSES_OVERFLOW_FROM = (0, 12, 6)
RELOADS_TO_STOP_SHIFTING_FROM = (0, 30)
SHOWN_IN_ONE_PROBE = 8  # models that are not loaded
CLOUD = ModelInfo(judges_fit=True)  # it runs elsewhere, at its full window
CLOUD_NAME = re.compile(r":([^:/]*-)?cloud$")  # such a model needs no pull, so it may not be listed
WEIGHTS_FILE = re.compile(r"^FROM .*sha256[-:]([0-9a-f]{64})$", re.MULTILINE)
OWN_WINDOW = re.compile(r"^num_ctx +(\d{1,10})$", re.MULTILINE)
CAPABILITIES = {"tools": "tools", "image": "vision"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Modelfile:
    weights: str | None = None  # the hash of the file
    own_window: int | None = None
    trained_window: int | None = None
    capabilities: tuple[str, ...] | None = None

    def lacks(self, capability: str) -> bool:
        return self.capabilities is not None and capability not in self.capabilities


class OllamaWire(EffortWire):
    reports_usage = True
    may_omit_finish_reason = False
    ignores_choice = EVERY_DEMAND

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
    default_slots = 1
    truncates_silently = True  # only before 0.12.6: later ones' models have `judges_fit`
    assumed_window = SMALLEST_DEFAULT_WINDOW

    def __init__(self) -> None:
        self._modelfiles = LRUCache[str, Modelfile](MAX_MODELS)  # by digest, so they never go stale
        self._after_load = LRUCache[str, set[str]](MAX_MODELS)  # the runners that were up after each model's last load

    async def answers_as_itself(self, call: Fetch) -> bool:
        # Other servers imitate its /api routes, but few its greeting.
        return (await call("/")).body.startswith(b"Ollama is running")

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        version = version_in((await call("/api/version")).json())
        told = {str(row.get("name")): row for row in rows((await call("/api/tags")).json(), "models")}
        tags = {name: told.get(name, {"name": name}) for name, _ in listed_models(listing)}
        local = [tag for tag in tags.values() if not tag.get("remote_host")]
        try:
            running = rows((await call("/api/ps")).json(), "models")
            await self._read_modelfiles(call, local, running)
        except UpstreamError as broken:
            if broken.failure.fault != Fault.SILENCE:
                raise
            return Inventory({name: self._info(tag, [], version) for name, tag in tags.items()}, is_partial=True)
        return Inventory({name: self._info(tag, running, version) for name, tag in tags.items()})

    async def _read_modelfiles(self, call: Fetch, tags: list[Json], running: list[Json]) -> None:
        """/api/show loads nothing, but it parses the weights file's header, which is too slow for every probe."""
        unknown = [row for row in (*running, *tags) if row.get("digest") and str(row["digest"]) not in self._modelfiles]
        in_use = [row for row in unknown if _kind(row) in map(_kind, running)]
        for digest, name in {
            str(row["digest"]): row.get("name") for row in in_use + unknown[:SHOWN_IN_ONE_PROBE]
        }.items():
            if shown := (await call("/api/show", {"model": name})).json():
                self._modelfiles[digest] = _read_modelfile(shown)

    def _modelfile(self, row: Json) -> Modelfile:
        return self._modelfiles.get(str(row.get("digest")), Modelfile())

    def _info(self, tag: Json, running: list[Json], version: tuple[int, ...]) -> ModelInfo:
        if tag.get("remote_host"):
            return CLOUD
        modelfile = self._modelfile(tag)
        runner = self._runner_of(tag, running)
        loaded_window = as_window(runner.get("context_length"))
        lacks = frozenset(ability for ability, its_name in CAPABILITIES.items() if modelfile.lacks(its_name))
        info = ModelInfo(loaded_window, loaded=bool(runner), lacks=lacks)
        if version < REFUSES_OVERFLOW_FROM:
            return info
        wire = NativeWire(
            otherwise=self.wire,
            can_think=not modelfile.lacks("thinking"),
            stops_at_window=version < RELOADS_TO_STOP_SHIFTING_FROM,
        )
        if section(tag, "details").get("format") == "safetensors":  # on MLX, the size in /api/ps is only advice
            return replace(info, window=modelfile.trained_window, judges_fit=True, wire=wire)
        return replace(
            info,
            window=modelfile.own_window or modelfile.trained_window or loaded_window,
            judges_fit=True,
            wire=wire,
            is_resizable=True,
            loaded_window=modelfile.own_window or loaded_window,
            gpu_share=(count(runner.get("size_vram")) or 0) / (count(runner.get("size")) or 1),
        )

    def _runner_of(self, tag: Json, running: list[Json]) -> Json:
        """Its row in /api/ps, or that of another model on whose runner it would run as it is.

        A window that another Modelfile set may be below the default, so it counts only if a load left it in place.
        """
        ours = self._modelfile(tag)
        kept = self._after_load.get(_untagged(str(tag.get("name"))), ())
        same = (row for key in ("name", "digest") for row in running if tag.get(key) and row.get(key) == tag[key])
        sharing = (
            row
            for row in running
            if ours.weights and ours.weights == self._modelfile(row).weights
            if ours.own_window in (None, row.get("context_length"))
            if ours.own_window or not self._modelfile(row).own_window or _runner_id(row) in kept
        )
        return next(same, None) or next(sharing, {})

    def describe(self, inventory: Inventory, model: str) -> ModelInfo | None:
        if found := inventory.models.get(model) or inventory.models.get(f"{model}:latest"):
            return found
        name = _untagged(model)
        listed = (info for each, info in inventory.models.items() if _untagged(each) == name)
        return next(listed, CLOUD if CLOUD_NAME.search(name) else None)

    async def load(self, call: Fetch, model: str, window: int | None = None) -> None:
        (await call("/api/generate", {"model": model} | ({"options": {"num_ctx": window}} if window else {}))).checked()
        running = await call("/api/ps")  # it also waits out another model's load, which the next probe has no time for
        self._after_load[_untagged(model)] = set(map(_runner_id, rows(running.json(), "models")))


def _untagged(name: str) -> str:
    return name.lower().removesuffix(":latest")


def _runner_id(row: Json) -> str:
    return f"{row.get('digest')} {row.get('context_length')}"


def _kind(row: Json) -> list[object]:
    """Models with one weights file agree in these."""
    return [section(row, "details").get(key) for key in ("family", "parameter_size", "quantization_level")]


def _read_modelfile(shown: Json) -> Modelfile:
    weights = WEIGHTS_FILE.search(str(shown.get("modelfile")))
    asked = OWN_WINDOW.search(str(shown.get("parameters")))
    info = section(shown, "model_info")
    trained = as_window(info.get(f"{info.get('general.architecture')}.context_length"))
    capabilities = shown.get("capabilities")
    return Modelfile(
        weights=weights[1] if weights else None,
        own_window=as_window(min(int(asked[1]), trained or int(asked[1]))) if asked else None,
        trained_window=trained,
        capabilities=tuple(map(str, capabilities)) if isinstance(capabilities, list) else None,
    )


def _with_reasoning(message: object) -> object:
    if not (isinstance(message, dict) and isinstance(thought := message.get("reasoning_content"), str)):
        return message
    rest = {key: value for key, value in message.items() if key != "reasoning_content"}
    return rest | {"reasoning": message.get("reasoning") or thought}
