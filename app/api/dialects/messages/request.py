"""A Messages request, as a chat request. A field that is not read here is dropped."""

from app.api.body import checked, optional, required
from app.api.dialects.fields import objects, one_of, sampling, unsupported, unsupported_type
from app.api.dialects.messages.history import history_of
from app.api.dialects.translation import ASK_FOR_A_SUMMARY, chat_request, function_tool, offer
from engines.chat.json import Json

CHOICES = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}
# The client runs these and counts on them, but only Anthropic's models know their schemas.
BUILT_IN_TOOLS = ("bash_", "text_editor_", "computer_", "memory_", "browser_")


def to_chat(body: Json) -> Json:
    limit = required(body, "max_tokens", int)
    _refuse_stored_history(body)
    fields = {
        "model": required(body, "model", str),
        **sampling(body | {"max_tokens": limit or 1}, "max_tokens"),  # 0 only warms the cache, and no box takes it
        "top_k": optional(body, "top_k", int),
        "stop": _stops(body) or None,
        "response_format": _response_format(body),
        **tool_fields(body),
    }
    history = history_of(body)
    if (compaction := optional(body, "compaction", dict)) is not None:
        instructions = (optional(compaction, "instructions", str, "compaction") or "").strip()
        history.append({"role": "user", "content": instructions or ASK_FOR_A_SUMMARY})
        fields |= dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls", "response_format", "stop"))
    return chat_request(history, fields, optional(body, "stream", bool))


def to_prompt(body: Json) -> Json:
    """Only what takes room in the window."""
    return chat_request(history_of(body), tool_fields(body), streams=False)


def wants_thinking(body: Json) -> bool:
    thinking = optional(body, "thinking", dict)
    return thinking is None or required(thinking, "type", str, "thinking") != "disabled"


def _refuse_stored_history(body: Json) -> None:
    """A request that creates a thread holds the whole conversation. One that continues it holds only the new turn."""
    thread = optional(body, "thread", dict)
    if thread is not None and (kind := required(thread, "type", str, "thread")) != "create":
        raise unsupported_type(kind, "thread", "failwise stores nothing, so send the whole conversation")


def _stops(body: Json) -> list[str]:
    stops = optional(body, "stop_sequences", list) or []
    return [stop for number, stop in enumerate(stops) if checked(stop, str, f"stop_sequences[{number}]")]


def _response_format(body: Json) -> Json | None:
    config = optional(body, "output_config", dict) or {}
    where = "output_format" if config.get("format") is None else "output_config.format"  # the first is the older name
    wanted = body.get(where) if where == "output_format" else config["format"]
    if wanted is None:
        return None
    if (kind := required(checked(wanted, dict, where), "type", str, where)) != "json_schema":
        raise unsupported_type(kind, where, "the one format is json_schema")
    schema = required(wanted, "schema", dict, where)
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def tool_fields(body: Json) -> Json:
    choice = optional(body, "tool_choice", dict)
    kind = None if choice is None else one_of(choice.get("type"), CHOICES, "tool_choice.type")
    functions = _functions(optional(body, "tools", list), may_call=kind != "none")
    if choice is None or kind is None:
        return offer(functions, None, None)
    if kind == "tool":
        functions = _only(required(choice, "name", str, "tool_choice"), functions)
    one_at_a_time = optional(choice, "disable_parallel_tool_use", bool, "tool_choice")
    return offer(functions, CHOICES[kind], False if one_at_a_time else None)


def _functions(tools: list[object] | None, may_call: bool) -> list[Json]:
    functions = []
    hosted = []
    for tool, where in objects(tools, "tools"):
        kind = optional(tool, "type", str, where) or "custom"
        if kind == "custom" or "input_schema" in tool:
            functions.append(_function(tool, where))
        elif kind.startswith(BUILT_IN_TOOLS):
            raise unsupported_type(kind, where, "describe the tool with a name and an input_schema")
        else:
            hosted.append((kind, where))
    if hosted and may_call and not functions:  # the model would invent what the tool found
        raise unsupported_type(*hosted[0], "only Anthropic's servers can run this tool, and the request has no other")
    return functions


def _function(tool: Json, where: str) -> Json:
    return function_tool(
        required(tool, "name", str, where),
        optional(tool, "description", str, where),
        required(tool, "input_schema", dict, where),
        optional(tool, "strict", bool, where),
    )


def _only(name: str, functions: list[Json]) -> list[Json]:
    if chosen := [each for each in functions if each["function"]["name"] == name]:
        return chosen
    raise unsupported("tool_choice.name", name, "it must name a tool of this request that has an input_schema")
