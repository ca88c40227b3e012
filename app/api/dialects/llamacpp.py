"""llama-server's own routes. Their replies and events go to the client as they came."""

from app.api.dialects.base import Dialect, data_event
from app.api.errors import OVERFLOW_CODE, ApiError
from engines.chat.answer import Answer, Delta
from engines.chat.json import Json

OWN_TYPES = {OVERFLOW_CODE: "exceed_context_size_error", "overloaded": "unavailable_error"}


class LlamaCppDialect(Dialect):
    cuts_after_an_error = True  # editors' plugins read only `content`

    @staticmethod
    def error_body(error: ApiError) -> Json:
        kind = "not_found_error" if error.status == 404 else OWN_TYPES.get(error.code, error.kind)
        return {"error": {"code": error.status, "message": error.message, "type": kind, **error.counts}}

    def whole(self, answer: Answer) -> Json:
        raise AssertionError("a whole reply is relayed as bytes")

    def opening(self) -> bytes:
        return b""

    def output(self, deltas: list[Delta]) -> bytes:
        return b"".join(data_event(delta.extra or {}) for delta in deltas)

    def heartbeat(self) -> bytes:
        return b":\n\n"

    def ending(self, answer: Answer) -> bytes:
        return b""

    def failure(self, error: ApiError) -> bytes:
        return data_event(self.error_body(error))
