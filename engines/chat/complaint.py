"""What is wrong with an answer, in words for the model. It may quote the answer, so it is never logged."""

from collections.abc import Iterable
from typing import NamedTuple

from engines.chat.json import Json

UNREADABLE_CALL = (
    "the tool call could not be read: it needs a tool's name, and arguments that are one valid JSON object"
)
MOST_NAMED = 40  # tools


class Complaint(NamedTuple):
    problem: str
    call: Json | None = None  # the one at fault, where it can be shown as a call
    ignored_choice: bool = False  # the engine did not heed `tool_choice`
    can_be_told: bool = True  # not after the client's own start of the answer, which must stay last
    text_before: str | None = None  # where only a better call is wanted, the text that the call came after


def unknown_tool(name: str, tools: Iterable[str]) -> str:
    return f"there is no tool named {name[:100]!r}. The tools are: {', '.join(list(tools)[:MOST_NAMED])}"
