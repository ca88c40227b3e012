"""llama-server, as of b9222: with one model, and in router mode."""

import json

from tests.support.simulator.engines.generic import ERROR_TYPES, Generic, trailing_assistant_text
from tests.support.simulator.faults import Reply
from tests.support.simulator.frames import Frames
from tests.support.simulator.state import Json, Model, Received
from tests.support.simulator.wire import event

SLOTS = 4
TRAINED_WINDOW = 262_144


class LlamaCpp(Generic):
    server = "llama.cpp"
    open_paths = ("/health", "/v1/health", "/models", "/v1/models")
    closes_after_stream = True
    abort_message = "Context size has been exceeded."  # the KV pool that the slots share is full

    def side_route(self, request: Received) -> Reply:
        match request.method, request.path:
            case "GET", "/health" | "/v1/health":
                return Reply(200, {"status": "ok"})
            case "GET", "/models" | "/v1/models":
                return Reply(200, self.listing())
            case "GET", "/props" | "/slots":
                return self.model_route(request)
        return self.error(404, "File Not Found")

    def model_route(self, request: Received) -> Reply:
        model = self.box.models[self.resolve(request.query.get("model", ""))]
        if request.path == "/slots":
            return Reply(200, _slots(model))
        settings = {"default_generation_settings": {"n_ctx": model.window}, "total_slots": SLOTS}
        return Reply(200, settings | {"chat_template_caps": {"supports_tools": True}, "is_sleeping": False})

    def describe(self, model: Model) -> Json:
        return {"owned_by": "llamacpp", "meta": {"n_ctx": model.window, "n_ctx_train": TRAINED_WINDOW}}

    def resolve(self, name: str) -> str:
        """Any name is answered."""
        return name if name in self.box.models else next(iter(self.box.models), name)

    def error_body(self, status: int, message: str, **fields: object) -> Json:
        return {
            "error": {"code": status, "message": message, "type": ERROR_TYPES.get(status, "server_error"), **fields}
        }

    def template_error(self, complaint: str) -> Reply:
        return self.error(400, f"Unable to generate parser for this template. Jinja Exception: {complaint}")

    def overflow(self, request: Received, window: int) -> Reply:
        tokens = request.tokens
        message = f"request ({tokens} tokens) exceeds the available context size ({window} tokens), try increasing it"
        return self.error(400, message, type="exceed_context_size_error", n_prompt_tokens=tokens, n_ctx=window)

    def continued_text(self, request: Received) -> str:
        return trailing_assistant_text(request)

    def first_delta(self) -> Json:
        return {"role": "assistant", "content": None}

    def whole_content(self, prefix: str, new_text: str) -> str:
        return prefix + new_text

    def abort_events(self, frames: Frames, message: str | None) -> bytes:
        return event(self.error_body(500, message or self.abort_message))


class LlamaCppRouter(LlamaCpp):
    starts_cold = True

    def side_route(self, request: Received) -> Reply:
        if request.method == "POST" and request.path in ("/models/load", "/models/unload"):
            return self._set_loaded(request.model, request.path == "/models/load")
        return super().side_route(request)

    def model_route(self, request: Received) -> Reply:
        """Asking about a model loads it, unless the caller says not to."""
        name = request.query.get("model", "")
        if not name and request.path == "/props":
            return Reply(200, {"role": "router", "default_generation_settings": {"n_ctx": 0}})
        if name not in self.box.models:
            return self.unknown_model(name)
        if not self.box.models[name].loaded and request.query.get("autoload") == "false":
            return self.error(400, "model is not loaded")
        self.box.models[name].loaded = True
        return super().model_route(request)

    def _set_loaded(self, name: str, loaded: bool) -> Reply:
        model = self.box.models.get(name)
        if model is None:
            return self.error(404, "File Not Found")
        if model.loaded == loaded:
            return self.error(400, "model is already running" if loaded else "model is not running")
        model.loaded = loaded
        return Reply(200, {"success": True})

    def describe(self, model: Model) -> Json:
        if model.loaded:
            return super().describe(model) | {"status": {"value": "loaded"}}
        return {"owned_by": "llamacpp", "status": {"value": "unloaded"}}

    def resolve(self, name: str) -> str:
        return name

    def unknown_model(self, name: str) -> Reply:
        return self.error(400, f"model '{name}' not found")


def _slots(model: Model) -> str:
    return json.dumps([{"id": i, "n_ctx": model.window, "is_processing": i < model.active} for i in range(SLOTS)])
