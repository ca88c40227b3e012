"""Requests to /v1/messages."""

from functools import partial

from app.api.dialects.messages import MessagesDialect
from fuzz.mutation import Mutator, encoded, words_in
from fuzz.requests import PROSE, SCHEMA, check_request

TEXT = {"type": "text", "text": PROSE}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
MATERIAL = [
    {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
    {"type": "document", "title": "T", "source": {"type": "text", "data": "words"}},
    {"type": "document", "context": "C", "source": {"type": "content", "content": [TEXT, IMAGE]}},
    {"type": "search_result", "title": "T", "source": "S", "content": [TEXT]},
    {"type": "tool_reference", "tool_name": "read"},
]
CALL = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a.py"}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "is_error": True, "content": [TEXT, IMAGE]}
AGENT = [
    {"role": "user", "content": "Fix it."},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": PROSE}, {"type": "redacted_thinking"}, CALL]},
    {"role": "user", "content": [RESULT]},
    {"role": "assistant", "content": [TEXT]},
    {"role": "system", "content": [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "read"}}]},
    {"role": "user", "content": "And now?"},
]
TOOLS = [{"name": "read", "description": "Reads.", "input_schema": SCHEMA}, {"type": "web_search_20250305"}]
SETTINGS = [
    {"messages": AGENT, "system": "x-anthropic-billing-header: 1\nBe brief.", "stream": True},
    {"messages": AGENT[:3], "tools": TOOLS, "tool_choice": {"type": "tool", "name": "read"}},
    {"messages": [{"role": "user", "content": MATERIAL}, AGENT[3]], "stop_sequences": ["END"], "top_k": 4},
    {"messages": AGENT[:1], "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    {"messages": AGENT[:2], "thinking": {"type": "disabled"}, "temperature": 0.5, "metadata": {"user_id": "u"}},
]
BODIES = [{"model": "m", "max_tokens": 100, **settings} for settings in SETTINGS]
SEEDS = list(map(encoded, BODIES))

mutate = Mutator(BODIES, words_in("app/api/dialects/messages/*.py", "engines/chat/labels.py")).json
check = partial(check_request, MessagesDialect)
