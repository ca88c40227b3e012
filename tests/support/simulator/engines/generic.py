"""A plain OpenAI-compatible server, in vLLM's wording. The other engines override what they do differently."""

from tests.support.simulator.answer import Generation
from tests.support.simulator.faults import Reply
from tests.support.simulator.frames import Frames
from tests.support.simulator.settings import Settings
from tests.support.simulator.state import Json, Model, Received
from tests.support.simulator.wire import DONE, event

ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 404: "not_found_error"}


class Generic:
    server = "uvicorn"
    open_paths: tuple[str, ...] = ()  # need no key
    starts_cold = False
    answers_early = False  # sends its 200 before the prefill, and keep-alives until the first token
    closes_after_stream = False
    tokens_per_delta = 1
    whole_calls = False  # a tool call comes in one chunk
    memory_status = 500
    abort_message = "CUDA out of memory. Tried to allocate 1.50 GiB"

    def __init__(self, box: Settings) -> None:
        self.box = box

    def side_route(self, request: Received) -> Reply:
        if (request.method, request.path) == ("GET", "/v1/models"):
            return Reply(200, self.listing())
        return Reply(404, {"detail": "Not Found"})

    def listing(self) -> Json:
        rows = [{"id": name, "object": "model", "created": 0} | self.describe(m) for name, m in self.box.models.items()]
        return {"object": "list", "data": rows}

    def describe(self, model: Model) -> Json:
        return {"owned_by": "local", "max_model_len": model.window}

    def resolve(self, name: str) -> str:
        return name

    def error_body(self, status: int, message: str, **fields: object) -> Json:
        kind = ERROR_TYPES.get(status, "server_error")
        return {"error": {"message": message, "type": kind, "param": None, "code": None, **fields}}

    def error(self, status: int, message: str, **fields: object) -> Reply:
        return Reply(status, self.error_body(status, message, **fields))

    def memory_error(self) -> Json:
        return self.error_body(self.memory_status, self.abort_message)

    def unknown_model(self, name: str) -> Reply:
        return self.error(404, f"The model `{name}` does not exist.")

    def template_error(self, complaint: str) -> Reply:
        return self.error(400, complaint)

    def overflow(self, request: Received, window: int) -> Reply | None:
        """The refusal of a prompt that fills the window, or None if the engine serves it anyway."""
        message = (
            f"This model's maximum context length is {window} tokens. However, your messages resulted in "
            f"{request.tokens} tokens. Please reduce the length of the messages."
        )
        return self.error(400, message, code="context_length_exceeded")

    def continued_text(self, request: Received) -> str:
        """The start of the answer, if this request asks for a continuation in the engine's way."""
        return ""

    def polish(self, generation: Generation) -> Generation:
        return generation

    def first_delta(self) -> Json:
        return {"role": "assistant", "content": ""}

    def whole_content(self, prefix: str, new_text: str) -> str:
        return new_text

    def abort_events(self, frames: Frames, message: str | None) -> bytes:
        return event(self.error_body(500, message or self.abort_message)) + DONE


def trailing_assistant_text(request: Received) -> str:
    last = request.messages[-1]
    content = last.get("content")
    return content if last.get("role") == "assistant" and isinstance(content, str) else ""
