"""A request's system prompt and messages, as chat messages. Each depends on itself alone, so a prefix is stable."""

from app.api.body import optional, required
from app.api.dialects.attachments import latest_message
from app.api.dialects.fields import objects, one_of
from app.api.dialects.messages.blocks import INSTRUCTIONS, MATERIAL, TEXT, Block, blocks_of, read_block, read_content
from app.api.dialects.translation import content_of, tool_call, tool_result
from app.api.errors import bad_request
from engines.chat.json import Json, as_json
from engines.chat.messages import Message, part_text, text_part

# Claude Code's first system line differs between conversations, which would then share no cached prefix.
BILLING_LINE = "x-anthropic-billing-header:"
ROLES = ("user", "assistant", "system")
TOOL_FAILED = "[The tool reported an error.]"
# What Anthropic's own servers left in a reply. The text around it says what came of it.
SERVER_BLOCKS = ("redacted_thinking", "server_tool_use", "mcp_tool_use", "_tool_result")


def history_of(body: Json) -> list[Message]:
    turns = required(body, "messages", list)
    if not turns:
        raise bad_request("messages must not be empty.", "messages")
    messages = [] if body.get("system") is None else _system(body["system"], "system")
    placed = list(objects(turns, "messages"))
    latest = latest_message([_speaker(turn) for turn, _ in placed])
    for number, (turn, where) in enumerate(placed):
        role = one_of(turn.get("role"), ROLES, f"{where}.role")
        content, place = turn.get("content"), f"{where}.content"
        if role == "user":
            messages += _user(content, place, number in latest)
        else:
            messages += _assistant(content, place) if role == "assistant" else _system(content, place)
    return messages


def _speaker(turn: Json) -> object:
    """Tools' results come in the user's role."""
    blocks = turn.get("content")
    if isinstance(blocks, list) and all(
        isinstance(each, dict) and each.get("type") == "tool_result" for each in blocks
    ):
        return "tool"
    return turn.get("role")


def _system(content: object, where: str) -> list[Message]:
    texts = map(part_text, read_content(content, where, INSTRUCTIONS))
    kept = [text.partition("\n")[2].lstrip("\n") if text.startswith(BILLING_LINE) else text for text in texts]
    return [{"role": "system", "content": content_of([text_part(text) for text in kept])}] if any(kept) else []


def _user(content: object, where: str, is_latest: bool) -> list[Message]:
    results: list[Message] = []
    parts: list[Json] = []
    for block in blocks_of(content, where, is_latest):
        if block.kind == "tool_result":
            results += _result(block)
        else:
            parts += read_block(block, MATERIAL)
    return [*results, {"role": "user", "content": content_of(parts)}] if parts or not results else results


def _result(block: Block) -> list[Message]:
    fields, where = block.fields, block.where
    parts = [] if fields.get("content") is None else read_content(fields["content"], f"{where}.content", MATERIAL)
    if optional(fields, "is_error", bool, where):
        parts.insert(0, text_part(TOOL_FAILED))
    return tool_result(required(fields, "tool_use_id", str, where), parts)


def _assistant(content: object, where: str) -> list[Message]:
    parts: list[Json] = []
    thoughts: list[str] = []
    calls: list[Json] = []
    for block in blocks_of(content, where):
        if block.kind == "tool_use":
            calls.append(_call(block))
        elif block.kind == "thinking":
            thoughts.append(required(block.fields, "thinking", str, block.where))
        elif not block.kind.endswith(SERVER_BLOCKS):
            parts += read_block(block, TEXT)
    # A reply's blocks are slices of what the model wrote, so nothing goes between them.
    more = {"reasoning_content": "".join(thoughts), "tool_calls": calls}
    return [{"role": "assistant", "content": "".join(map(part_text, parts)), **{k: v for k, v in more.items() if v}}]


def _call(block: Block) -> Json:
    fields, where = block.fields, block.where
    arguments = as_json(required(fields, "input", dict, where))
    return tool_call(required(fields, "id", str, where), required(fields, "name", str, where), arguments)
