"""Requests to /v1/responses."""

from functools import partial

from app.api.dialects.responses import ResponsesDialect
from app.api.dialects.responses.input import SUMMARY_MARK
from fuzz.mutation import Mutator, encoded, words_in
from fuzz.requests import IMAGE, PROSE, SCHEMA, check_request

READ = {"type": "function", "name": "read", "description": "Reads.", "parameters": SCHEMA, "strict": True}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "a: b"}}
SPACE = {"type": "namespace", "name": "files", "tools": [READ, {**READ, "name": "long name " * 7}]}
TOOLS = [READ, PATCH, SPACE, {"type": "tool_search", "execution": "client"}, {"type": "web_search"}]
PARTS = [{"type": "input_text", "text": PROSE}, {"type": "input_image", "image_url": IMAGE, "detail": "low"}]
AGENT = [
    {"role": "user", "content": PARTS},
    {"type": "reasoning", "summary": [{"text": "Hm"}], "content": [{"text": PROSE}]},
    {"type": "function_call", "call_id": "c1", "name": "read", "namespace": "files", "arguments": '{"path": "a.py"}'},
    {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": "+a"},
    {"type": "function_call_output", "call_id": "c1", "output": PARTS},
    {"type": "custom_tool_call_output", "call_id": "c2", "output": PROSE},
    {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
    {"role": "developer", "content": "Use tabs."},
    {"role": "user", "content": "And now?"},
]
RARE = [
    {"type": "compaction", "encrypted_content": SUMMARY_MARK + PROSE},
    {"type": "tool_search_call", "call_id": "s", "arguments": {"query": "read"}},
    {"type": "tool_search_output", "call_id": "s", "tools": [SPACE]},
    {"type": "additional_tools", "tools": [PATCH]},
    {"type": "web_search_call"},
]
ALLOWED = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "namespace", "name": "files"}, PATCH]}
SETTINGS = [
    {"input": AGENT, "instructions": "Be brief.", "stream": True, "prompt_cache_key": "k"},
    {"input": RARE, "tool_choice": ALLOWED, "reasoning": {"effort": "none", "summary": "auto"}},
    {"input": "Hi", "tools": TOOLS, "tool_choice": {"type": "function", "name": "read"}, "parallel_tool_calls": False},
    {"input": [*AGENT[-3:], {"type": "compaction_trigger"}], "max_output_tokens": 100, "temperature": 0.5},
    {"input": "Hi", "text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}, "metadata": {}},
]
BODIES = [{"model": "m", **settings} for settings in SETTINGS]
SEEDS = list(map(encoded, BODIES))

mutate = Mutator(BODIES, words_in("app/api/dialects/responses/*.py", "engines/chat/labels.py")).json
check = partial(check_request, ResponsesDialect)
