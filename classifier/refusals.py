"""Reads a refusal for what it says of the request."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from classifier.verdict import Failure, Verdict

READ = 8192  # characters of a body
PATH = r"""[`'"]?([\w$.\[\]-]{1,200})"""
# Each gives the path of a field that the server does not know.
UNKNOWN_FIELD = [
    re.compile(pattern)
    for pattern in (
        rf"(?:unknown|unrecognized|unsupported|unexpected|not support(?: the)?) (?:request |keyword )?"
        rf"(?:name|field|key(?:\(s\) in object)?|param(?:eter)?|argument|property)s?(?: supplied)?:? {PATH}",
        r"""(?<![\w$.\[\]-])([\w$.\[\]-]{1,200})[`'"]?(?: parameter| field)? (?:is|are|was) """
        r"(?:unsupported|unexpected|deprecated|no longer supported|not (?:supported|permitted|allowed))",
        rf"\band {PATH}[`'\"]? (?:cannot|can't|may not|must not) (?:both be|be (?:\w{{1,12}} )?(?:together|both))",
        rf"only one of .{{1,60}} (?:and|or) {PATH}",
        r"(?<![\w$.\[\]-])([\w$.\[\]-]{1,200}): extra (?:inputs|fields)",
        rf"not permitted, field: {PATH}",
        r"""extra_forbidden.{0,20}loc['"]: ?[(\[]([^)\]]{1,200})""",
    )
]
REFUSED_VALUE = re.compile(r"unsupported value: '(\w+)' does not support.*")
BESIDE_THE_MESSAGE = re.compile(
    r"""(?:extra_forbidden['"], ?)?['"]loc['"]: ?[(\[][^)\]]{1,200}|"param": ?"[^"]{1,200}\""""
)
ECHO = re.compile(r"""(?:['"]input['"]: |input_value=|\{ ?['"](?:role|content|messages)['"]:).*""", re.DOTALL)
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
        """Its own words in lower case, and the paths that validators put beside them. An echoed prompt is left out."""
        body = self.failure.body[:READ]
        whole = (body if isinstance(body, str) else body.decode(errors="replace")).replace("\\", "")
        return "\n".join([ECHO.sub("", self.verdict.message), *BESIDE_THE_MESSAGE.findall(whole)]).lower()

    @cached_property
    def unknown_fields(self) -> set[str]:
        """The last part of each path, spelled `plain`."""
        text = REFUSED_VALUE.sub("", self.text)
        paths = (match[1] for pattern in UNKNOWN_FIELD for match in pattern.finditer(text))
        return {plain(names[-1]) for path in paths if (names := NAME.findall(path))}

    @cached_property
    def refused_values(self) -> list[str]:
        """Fields that it knows, with a value that this model does not take."""
        return REFUSED_VALUE.findall(self.text)

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text))

    def names_part_of(self, sent_fields: Iterable[str]) -> bool:
        fields = {name.lower() for name in sent_fields} | PARTS_OF_A_CHAT
        has_param = self.says(r"(?:param|loc)['\"]:")
        return has_param or not (fields - ANYONES_WORDS).isdisjoint(NAME.findall(self.verdict.message.lower()))
