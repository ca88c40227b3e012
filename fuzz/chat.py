"""Requests to /v1/chat/completions, which are checked only as far as failwise reads them."""

from functools import partial

from app.api.dialects.chat import ChatDialect
from fuzz.mutation import Mutator, encoded, words_in
from fuzz.requests import IMAGE, PROSE, SCHEMA, check_request

PARTS = [{"type": "text", "text": PROSE}, {"type": "image_url", "image_url": {"url": IMAGE}}]
CALL = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": '{"path": "a.py"}'}}
AGENT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": PARTS, "name": "u"},
    {"role": "assistant", "content": None, "reasoning_content": PROSE, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": PROSE},
    {"role": "assistant", "content": PROSE, "function_call": CALL["function"]},
    {"role": "function", "name": "read", "content": "done"},
    {"role": "developer", "content": "Use tabs."},
    {"role": "user", "content": "And now?"},
]
SETTINGS = [
    {"messages": AGENT, "tools": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]},
    {"messages": AGENT[:4], "stream": True, "stream_options": {"include_usage": True}, "n": 1},
    {"messages": AGENT[1:5], "stop": ["END"], "response_format": {"type": "json_object"}, "max_tokens": 100},
]
BODIES = [{"model": "m", **settings} for settings in SETTINGS]
SEEDS = list(map(encoded, BODIES))

mutate = Mutator(BODIES, words_in("app/api/dialects/chat.py", "engines/chat/messages.py", "engines/chat/size.py")).json
check = partial(check_request, ChatDialect, is_translated=False)
