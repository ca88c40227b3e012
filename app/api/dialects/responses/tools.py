"""Every tool that the client runs, offered as a flat function; and the model's calls, mapped back."""

import hashlib
import re
from collections import Counter
from typing import NamedTuple

from app.api.body import checked, optional, required
from app.api.dialects.fields import not_empty, objects, one_of, unsupported_type
from app.api.dialects.translation import function_tool, offer
from app.api.errors import bad_request
from engines.chat.json import Json, as_json
from engines.chat.messages import BREAK

FUNCTION = "function"
CUSTOM = "custom"
SEARCH = "tool_search"
DEFAULT_NAMESPACE = "functions"
MAX_NAME = 64
SUFFIX_LENGTH = 8
NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
NO_PARAMETERS: Json = {"type": "object", "properties": {}}
ONE_STRING: Json = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
# The client would wait for calls to these, in a form that only their maker's models know.
BUILT_IN = frozenset({"local_shell", "shell", "apply_patch", "computer", "computer_use_preview"})
NOT_HOSTED = "a local model has no hosted tools"


class Tool(NamedTuple):
    """As the client knows it."""

    kind: str
    name: str
    namespace: str = ""

    @property
    def identity(self) -> "Tool":
        """Clients call a tool of the default namespace both with it and without."""
        return self._replace(namespace="") if self.namespace == DEFAULT_NAMESPACE else self


SEARCH_TOOL = Tool(SEARCH, SEARCH)


class Toolbox:
    """Names are given in order of first mention, so nothing that a later turn adds renames an earlier tool."""

    def __init__(self) -> None:
        self._names: dict[Tool, str] = {}
        self._tools: dict[str, Tool] = {}
        self._offered: dict[str, Json] = {}
        self._hosted: tuple[str, str] | None = None  # the type and place of the first that was left out

    def flat_name(self, tool: Tool) -> str:
        identity = tool.identity
        if identity not in self._names:
            self._names[identity] = self._free_name(identity)
            self._tools[self._names[identity]] = tool
        return self._names[identity]

    def _free_name(self, tool: Tool) -> str:
        plain = name = NOT_IN_A_NAME.sub("_", f"{tool.namespace}__{tool.name}" if tool.namespace else tool.name)
        while len(name) > MAX_NAME or name in self._tools:
            suffix = hashlib.sha256(as_json([*tool, name]).encode()).hexdigest()[:SUFFIX_LENGTH]
            name = f"{plain[SUFFIX_LENGTH + 1 - MAX_NAME :]}_{suffix}"  # the end tells more than the namespace
        return name

    def called(self, name: str) -> Tool:
        """A model may leave the namespace out. A name that it made up is the client's to refuse."""
        if name in self._tools:
            return self._tools[name]
        namesakes = [tool for tool in self._tools.values() if tool.name == name]
        return namesakes[0] if len(namesakes) == 1 else Tool(FUNCTION, name)

    def custom_names(self) -> frozenset[str]:
        return frozenset(name for name, tool in self._tools.items() if tool.kind == CUSTOM)

    def aliases(self) -> dict[str, str]:
        """The flat name of each tool that `called` knows without its namespace."""
        bare = Counter(tool.name for tool in self._tools.values())
        return {
            tool.name: name
            for name, tool in self._tools.items()
            if bare[tool.name] == 1 and tool.name not in self._tools
        }

    def add(self, specs: list[object] | None, where: str, namespace: str = "", about: str | None = None) -> list[str]:
        """Returns their flat names."""
        names = []
        for spec, place in objects(specs, where):
            kind = required(spec, "type", str, place)
            if kind == "namespace" and not namespace:
                name = not_empty(spec, "name", place)
                description = optional(spec, "description", str, place)
                names += self.add(required(spec, "tools", list, place), f"{place}.tools", name, description)
            elif kind in (FUNCTION, CUSTOM):
                names.append(self._offer(Tool(kind, not_empty(spec, "name", place), namespace), spec, place, about))
            elif kind == SEARCH and spec.get("execution") == "client":
                names.append(self._offer(SEARCH_TOOL, spec, place, about))
            elif kind in BUILT_IN or namespace:
                raise unsupported_type(kind, place, "offer it as a function or custom tool")
            else:
                self._hosted = self._hosted or (kind, place)
        return names

    def update(self, change: Json, where: str) -> None:
        if "replace" in change:
            self._offered.clear()
        for removed, place in objects(optional(change, "remove", list, where), f"{where}.remove"):
            for name in self._chosen(removed, place):
                del self._offered[name]
        for kind in ("replace", "add"):
            self.add(optional(change, kind, list, where), f"{where}.{kind}")

    def _offer(self, tool: Tool, spec: Json, where: str, about: str | None) -> str:
        name = self.flat_name(tool)
        is_custom = tool.kind == CUSTOM
        texts = (about, optional(spec, "description", str, where), _input_rules(spec, where) if is_custom else None)
        parameters = ONE_STRING if is_custom else optional(spec, "parameters", dict, where) or NO_PARAMETERS
        strict = optional(spec, "strict", bool, where)
        self._tools[name] = tool
        self._offered[name] = function_tool(name, BREAK.join(filter(None, texts)), parameters, strict)
        return name

    def request_fields(self, body: Json) -> Json:
        """The tools, and the choice among them, as chat completions spell them."""
        if self._hosted and not self._offered and body.get("tool_choice") != "none":
            raise unsupported_type(*self._hosted, f"{NOT_HOSTED}, and with no other tool it would invent the result")
        parallel = optional(body, "parallel_tool_calls", bool)
        choice, allowed = self._choice(body.get("tool_choice"))
        tools = [tool for name, tool in self._offered.items() if allowed is None or name in allowed]
        return offer(tools, choice, parallel)

    def _choice(self, choice: object) -> tuple[str | None, set[str] | None]:
        where = "tool_choice"
        if choice is None:
            return None, None
        if isinstance(choice, str):
            return one_of(choice, ("auto", "none", "required"), where), None
        fields = checked(choice, dict, where)
        kind = required(fields, "type", str, where)
        if kind == "allowed_tools":
            listed = objects(required(fields, "tools", list, where), f"{where}.tools")
            allowed = {name for each, place in listed for name in self._chosen(each, place)}
            return one_of(fields.get("mode"), ("auto", "required"), f"{where}.mode"), allowed
        if kind not in (FUNCTION, CUSTOM):
            raise unsupported_type(kind, where, "only a function or custom tool can be forced")
        return "required", set(self._chosen(fields, where))

    def _chosen(self, choice: Json, where: str) -> list[str]:
        """The flat names of the tools that this picks out."""
        kind = required(choice, "type", str, where)
        if kind == "namespace":
            namespace = required(choice, "name", str, where)
            return [name for name in self._offered if self._tools[name].namespace == namespace]
        if kind not in (FUNCTION, CUSTOM):
            return [name for name in self._offered if self._tools[name].kind == kind]
        tool = Tool(kind, required(choice, "name", str, where), optional(choice, "namespace", str, where) or "")
        name = self._names.get(tool.identity) or self._names.get(self.called(tool.name).identity, "")
        if name not in self._offered:
            raise bad_request(f"{where}.name is not among the tools.", f"{where}.name")
        return [name]


def _input_rules(spec: Json, where: str) -> str:
    """A box cannot hold one argument to a grammar, so the model is shown it."""
    rules = 'Put the raw input in the string argument "input".'
    form = optional(spec, "format", dict, where) or {}
    place = f"{where}.format"
    if form.get("type") != "grammar":
        return rules
    syntax, definition = (required(form, name, str, place) for name in ("syntax", "definition"))
    return f"{rules} It must match this {syntax} grammar:\n{definition}"
