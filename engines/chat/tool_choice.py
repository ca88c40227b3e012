"""`tool_choice` in all its spellings, as one value."""

from typing import NamedTuple

from engines.chat.json import Json, rows, section


class ToolChoice(NamedTuple):
    mode: str = "auto"  # or required, or none
    names: frozenset[str] | None = None  # of the tools that may be called, where not all may

    def allows(self, name: str) -> bool:
        return self.mode != "none" and (self.names is None or name in self.names)

    @property
    def demands(self) -> set[str]:
        """What an engine must heed of it: "named", "required" or "none"."""
        return ({self.mode} - {"auto"}) | (set() if self.names is None else {"named"})


FREE_CHOICE = ToolChoice()
EVERY_DEMAND = frozenset({"named", "required", "none"})


def tool_choice_of(body: Json) -> ToolChoice:
    """One that is not known demands nothing."""
    choice = body.get("tool_choice")
    if not isinstance(choice, dict):
        return ToolChoice("required" if choice in ("required", "any") else "none" if choice == "none" else "auto")
    allowed = section(choice, "allowed_tools")
    names = [section(each, "function").get("name") for each in rows(allowed, "tools") or [choice]]
    if not all(isinstance(name, str) for name in names):
        return FREE_CHOICE
    return ToolChoice("auto" if allowed.get("mode") == "auto" else "required", frozenset(map(str, names)))
