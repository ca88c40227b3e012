"""Ollama before 0.12.6, which cannot be told to refuse an overflow."""

from tests.support.simulator.engines.generic import Generic
from tests.support.simulator.faults import Reply
from tests.support.simulator.frames import Frames
from tests.support.simulator.prompt import count_tokens
from tests.support.simulator.state import Json, Model, Received
from tests.support.simulator.wire import event

TRAINED_WINDOW = 262_144  # what /api/show reports, whatever window the model is loaded with
PLAIN_TEXT = {"Content-Type": "text/plain"}


class Ollama(Generic):
    server = ""
    starts_cold = True
    whole_calls = True
    abort_message = "model requires more system memory (180.1 GiB) than is available (22.9 GiB)"

    def side_route(self, request: Received) -> Reply:
        models = self.box.models
        match request.method, request.path:
            case "GET" | "HEAD", "/":
                return Reply(200, "Ollama is running", PLAIN_TEXT)
            case "GET", "/api/version":
                return Reply(200, {"version": "0.12.3"})
            case "GET", "/v1/models":
                return Reply(200, self.listing())
            case "GET", "/api/tags":
                return Reply(200, {"models": [_row(name, model) for name, model in models.items()]})
            case "GET", "/api/ps":
                rows = [_row(name, m) | {"context_length": m.window} for name, m in models.items() if m.loaded]
                return Reply(200, {"models": rows})
            case "POST", "/api/show" | "/api/generate":
                return self._model_route(request)
        return Reply(404, "404 page not found", PLAIN_TEXT)

    def _model_route(self, request: Received) -> Reply:
        model = self.box.models.get(self.resolve(request.model))
        if model is None:
            return Reply(404, {"error": f"model '{request.model}' not found"})
        if request.path == "/api/show":
            return Reply(200, {"model_info": {"general.architecture": "llama", "llama.context_length": TRAINED_WINDOW}})
        model.loaded = request.body.get("keep_alive") != 0
        return Reply(200, {"model": request.model, "done": True, "done_reason": "load" if model.loaded else "unload"})

    def describe(self, model: Model) -> Json:
        return {"owned_by": "library"}

    def resolve(self, name: str) -> str:
        return f"{name}:latest" if f"{name}:latest" in self.box.models else name

    def unknown_model(self, name: str) -> Reply:
        return self.error(404, f"model '{name}' not found")

    def overflow(self, request: Received, window: int) -> None:
        """Old messages are dropped until the rest fits, and only the usage tells."""
        request.truncated = True
        kept = request.messages
        while len(kept) > 1 and request.tokens >= window:
            del kept[0]
            request.tokens = count_tokens(request.body | {"messages": kept}, self.box.chars_per_token)
        request.tokens = min(request.tokens, window)

    def abort_events(self, frames: Frames, message: str | None) -> bytes:
        """A runner that dies leaves no error text."""
        return event(frames.chunk({"role": "assistant", "content": ""}) | {"model": ""})


def _row(name: str, model: Model) -> Json:
    return {"name": name, "model": name, "size": model.size}
