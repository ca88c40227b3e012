"""oMLX, as of 0.4.5."""

from dataclasses import replace

from tests.support.simulator.answer import Generation
from tests.support.simulator.engines.generic import Generic, trailing_assistant_text
from tests.support.simulator.faults import Reply
from tests.support.simulator.frames import Frames
from tests.support.simulator.state import Json, Model, Received
from tests.support.simulator.wire import DONE, event

CEILING = 48 * 2**30
GUARD_MESSAGE = (
    "oMLX prefill memory guard rejected this prompt: Prefill would require ~51.50 GB peak (current 40.00 GB + "
    "KV+SDPA 11.50 GB) but dynamic ceiling is 48.00 GB. Free system memory, or reduce context length. To continue, "
    "set Memory Guard to aggressive, raise the custom memory guard ceiling, free system memory, or compact/reduce "
    "context."
)


class Omlx(Generic):
    open_paths = ("/health", "/props", "/", "/api/version")
    answers_early = True
    tokens_per_delta = 3
    whole_calls = True
    memory_status = 400
    abort_message = (
        "Request aborted: process memory limit exceeded (usage 46.1 GB, ceiling 48.0 GB). "
        "Reduce context size or lower memory_guard_tier."
    )

    def side_route(self, request: Received) -> Reply:
        name, _, action = request.path.removeprefix("/v1/models/").rpartition("/")
        match request.method, request.path:
            case "GET", "/health":
                default = next(iter(self.box.models), None)
                return Reply(200, {"status": "healthy", "default_model": default, "engine_pool": self._pool()})
            case "GET", "/v1/models/status":
                return Reply(200, self._pool() | {"models": [_status(*row) for row in self.box.models.items()]})
            case "GET", "/api/status":
                return Reply(200, self._server_status())
            case "POST", _ if action in ("load", "unload"):
                return self._set_loaded(name, action == "load")
        return super().side_route(request)

    def _pool(self) -> Json:
        sizes = [model.size for model in self.box.models.values() if model.loaded]
        counts = {"model_count": len(self.box.models), "loaded_count": len(sizes)}
        return counts | {"final_ceiling": CEILING, "current_model_memory": sum(sizes)}

    def _server_status(self) -> Json:
        return {
            "status": "ok",
            "version": "0.4.5",
            "loaded_models": [name for name, model in self.box.models.items() if model.loaded],
            "models_loading": 0,
            "active_requests": sum(model.active for model in self.box.models.values()),
            "waiting_requests": 0,
            "model_memory_used": self._pool()["current_model_memory"],
            "model_memory_max": CEILING,
        }

    def _set_loaded(self, name: str, loaded: bool) -> Reply:
        """Like the real one, this checks neither activity nor pinning."""
        model = self.box.models.get(name)
        if model is None:
            return self.error(404, f"Model not found: {name}")
        if not loaded and not model.loaded:
            return self.error(400, f"Model not loaded: {name}")
        model.loaded = loaded
        return Reply(200, {"status": "ok", "model_id": name})

    def describe(self, model: Model) -> Json:
        return {"owned_by": "omlx", "max_model_len": model.window}

    def memory_error(self) -> Json:
        code = "prefill_memory_exceeded"
        sizes = {"estimated_bytes": int(51.5 * 2**30), "limit_bytes": CEILING}
        return self.error_body(400, GUARD_MESSAGE, code=code, omlx_code=code, **sizes) | {"type": "error"}

    def unknown_model(self, name: str) -> Reply:
        return self.error(404, f"Model '{name}' not found. Available models: {', '.join(self.box.models)}")

    def template_error(self, complaint: str) -> Reply:
        return self.error(400, f"Chat template error: {complaint}")

    def overflow(self, request: Received, window: int) -> Reply:
        message = f"Prompt too long: {request.tokens} tokens exceeds max context window of {window} tokens"
        return self.error(400, message)

    def continued_text(self, request: Received) -> str:
        return trailing_assistant_text(request) if request.messages[-1].get("partial") else ""

    def polish(self, generation: Generation) -> Generation:
        """The detokenizer drops one leading space, which shows at the start of a continuation."""
        first = [token.removeprefix(" ") for token in generation.content[:1]]
        return replace(generation, content=first + generation.content[1:])

    def first_delta(self) -> Json:
        return {"role": "assistant"}

    def whole_content(self, prefix: str, new_text: str) -> str:
        return new_text.strip()

    def abort_events(self, frames: Frames, message: str | None) -> bytes:
        message = message or self.abort_message
        as_text = frames.chunk({"content": f"\n\n[Error: {message}]"}, None if frames.chat else "error")
        return event(as_text) + event({"error": {"message": message, "type": "server_error"}}) + DONE


def _status(name: str, model: Model) -> Json:
    return {
        "id": name,
        "loaded": model.loaded,
        "is_loading": False,
        "estimated_size": model.size,
        "actual_size": model.size if model.loaded else None,
        "pinned": model.pinned,
        "engine_type": "vlm" if model.sees else "batched",
        "model_type": "llm",
        "last_access": model.last_used,
        "max_context_window": model.window,
        "max_tokens": 32768,
    }
