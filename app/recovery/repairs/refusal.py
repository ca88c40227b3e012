"""Reads a refusal for what it says of the request."""

import re
from dataclasses import dataclass
from functools import cached_property

from app.core.request import Request
from classifier import Failure, Verdict

READ = 8192  # characters of a body
PATH = r"""[`'"]?([\w$.\[\]-]{1,200})"""
# Each gives the path of a field that the server does not know.
UNKNOWN_FIELD = [
    re.compile(pattern)
    for pattern in (
        rf"(?:unknown|unrecognized|unsupported|unexpected|not support(?: the)?) (?:request |keyword )?"
        rf"(?:name|field|key(?:\(s\) in object)?|param(?:eter)?|argument|property|value)s?(?: supplied)?:? {PATH}",
        r"""(?<![\w$.\[\]-])([\w$.\[\]-]{1,200})[`'"]?(?: parameter| field)? (?:is|are|was) """
        r"(?:unsupported|unexpected|not (?:supported|permitted|allowed))",
        r"(?<![\w$.\[\]-])([\w$.\[\]-]{1,200}): extra (?:inputs|fields)",
        rf"not permitted, field: {PATH}",
        r"""extra_forbidden.{0,20}loc['"]: ?[(\[]([^)\]]{1,200})""",
    )
]
NAME = re.compile(r"\$?[a-z][\w-]*")
# A refusal may say these of the model or of itself, and so they show nothing.
ANYONES_WORDS = frozenset({"model", "message", "type", "error", "stream", "code", "id", "n", "text", "user", "stop"})
PARTS_OF_A_CHAT = frozenset({"role", "roles", "content", "tool_calls", "tool_call_id", "image_url", "schema", "prompt"})


def plain(name: str) -> str:
    """Some servers spell `reasoning_effort` as `reasoningEffort`."""
    return name.lower().replace("_", "")


@dataclass(frozen=True)
class Refusal:
    verdict: Verdict
    failure: Failure

    @cached_property
    def text(self) -> str:
        """The whole body, in lower case: validators put the field's path beside the message, and not in it."""
        body = self.failure.body[:READ]
        whole = body if isinstance(body, str) else body.decode(errors="replace")
        return f"{self.verdict.message}\n{whole}".replace("\\n", " ").replace("\\", "").lower()

    @cached_property
    def unknown_fields(self) -> set[str]:
        """The last part of each path, spelled `plain`."""
        paths = (match[1] for pattern in UNKNOWN_FIELD for match in pattern.finditer(self.text))
        return {plain(names[-1]) for path in paths if (names := NAME.findall(path))}

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text))

    def names_part_of(self, request: Request) -> bool:
        fields = {name.lower() for name in request.body} | PARTS_OF_A_CHAT
        has_param = self.says(r'"(?:param|loc)": ?["\[]\W?\w')
        return has_param or not (fields - ANYONES_WORDS).isdisjoint(NAME.findall(self.verdict.message.lower()))
