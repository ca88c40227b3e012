"""What /openapi.json says of the inference routes. Bodies are read raw, so FastAPI cannot work this out."""

from typing import Any

from engines.chat.json import Json

STRING, BOOLEAN, INTEGER = ({"type": kind} for kind in ("string", "boolean", "integer"))
MODEL = STRING | {"description": "It may be left out where only one model is served."}
OBJECTS: Json = {"type": "array", "items": {"type": "object"}}
TEXT_OR_ARRAY: Json = {"anyOf": [STRING, {"type": "array", "items": {}}]}
JSON = "application/json"
EVENTS = "text/event-stream"
FORM = "multipart/form-data"
ERROR = {
    "description": "An error, whose message ends with the request id. The header `x-failwise-reason` has its code.",
    "content": {JSON: {"schema": {"type": "object", "properties": {"error": {}}, "required": ["error"]}}},
}


def described(
    required: Json, optional: Json | None = None, takes: str = JSON, gives: tuple[str, ...] = (JSON,)
) -> dict[str, Any]:
    """Arguments for a route's decorator. Only fields that failwise reads are listed; others may be sent too."""
    schema = {
        "type": "object",
        "properties": {"model": MODEL} | required | (optional or {}),
        "required": list(required),
    }
    answer = {"description": "A whole answer.", "content": {kind: {} for kind in gives}}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": {takes: {"schema": schema}}}},
        "responses": {200: answer, "default": ERROR},
    }
