"""A request's tools and its choice among them, as chat's."""

from app.api.body import optional, required
from app.api.dialects.fields import objects, one_of, unsupported, unsupported_type
from app.api.dialects.translation import function_tool, offer
from engines.chat.json import Json

CHOICES = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}
# The client runs these and counts on them, but only Anthropic's models know their schemas.
BUILT_IN_TOOLS = ("bash_", "text_editor_", "computer_", "memory_", "browser_")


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
    functions, hosted = [], []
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
