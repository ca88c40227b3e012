"""A request's tools and its choice among them, as chat's."""

from app.api.dialects.messages.blocks import unsupported
from app.api.errors import bad_request
from app.api.parsing import checked, optional, required
from engines.inference import Json

CHOICES = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}
# The client runs these and counts on them, but only Anthropic's models know their schemas.
BUILT_IN_TOOLS = ("bash_", "text_editor_", "computer_", "memory_", "browser_")


def tool_fields(body: Json) -> Json:
    functions = _functions(optional(body, "tools", list) or [])
    choice = optional(body, "tool_choice", dict)
    if choice is None:
        return {"tools": functions or None}
    kind = required(choice, "type", str, "tool_choice")
    if kind not in CHOICES:
        raise bad_request(f"tool_choice.type must be one of {', '.join(CHOICES)}.", "tool_choice.type")
    one_at_a_time = optional(choice, "disable_parallel_tool_use", bool, "tool_choice")
    if kind == "tool":  # llama-server ignores a choice by name, so the others are taken away
        functions = _only(required(choice, "name", str, "tool_choice"), functions)
    if not functions:
        return {}
    return {"tools": functions, "tool_choice": CHOICES[kind], "parallel_tool_calls": False if one_at_a_time else None}


def _functions(tools: list[object]) -> list[Json]:
    functions, hosted = [], []
    for number, each in enumerate(tools):
        where = f"tools[{number}]"
        tool = checked(each, dict, where)
        kind = optional(tool, "type", str, where) or "custom"
        if kind == "custom" or "input_schema" in tool:
            functions.append(_function(tool, where))
        elif kind.startswith(BUILT_IN_TOOLS):
            raise unsupported(f"{where}.type", kind, "Describe the tool with a name and an input_schema.")
        else:
            hosted.append((f"{where}.type", kind))
    if hosted and not functions:  # the model would invent what the tool found
        raise unsupported(*hosted[0], "Only Anthropic's servers can run this tool, and the request has no other.")
    return functions


def _function(tool: Json, where: str) -> Json:
    function = {
        "name": required(tool, "name", str, where),
        "description": optional(tool, "description", str, where) or "",  # some templates fail without one
        "parameters": required(tool, "input_schema", dict, where),
    }
    strict = {"strict": True} if optional(tool, "strict", bool, where) else {}
    return {"type": "function", "function": function | strict}


def _only(name: str, functions: list[Json]) -> list[Json]:
    if chosen := [each for each in functions if each["function"]["name"] == name]:
        return chosen
    raise unsupported("tool_choice.name", name, "It must name a tool of this request that has an input_schema.")
