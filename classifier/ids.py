"""Sets aside ids, hashes, paths and host names. By chance or by choice they can spell "9Gb", "Oom" or "vram".

A word goes if its form shows it to be one of these, or if the word before it says so. Amounts and error codes stay.
"""

import re

_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*+")
_PART = re.compile(r"[A-Za-z0-9]{6,}+")
_PREFIXED = re.compile(
    r"(?:call_|toolu_|tooluse_|fc_|rs_|chatcmpl-|cmpl-)(?!(?:id|ids|failed|error|timeout)\Z)"
    r"|(?:req|msg|resp|run|file|org|proj|user|sess|gen|trace)[-_](?=[a-z_-]*+[A-Z0-9])[\w-]{8}"
    r"|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-"
)
_MIXED = re.compile(r"[A-Za-z]\d++[A-Za-z]|\d[A-Za-z]++\d")
_DURATION = re.compile(r"(?:\d++(?:ms|[dhms]))++\d*+")
# A plain word after the label is the sentence going on: "id is missing", "tool call failed".
_LABELLED = re.compile(
    r"((?:(?i:(?<![a-z])(?<!input.)(?<!token.)(?:id|uuid|hash|digest|sha256))|(?<=[a-z])I[dD])(?: ?[:=#] ?| )"
    r"|(?i:\b(?:tool|function)[ _](?:call|use) ))"
    r"(?![A-Z]?[a-z]++(?![\w-]))(?!tool_|max_)[A-Za-z0-9][A-Za-z0-9_-]{5,}+"
)
# The routes of an API are no names: they say what is not supported.
_PATH = re.compile(r"(?<![^\s(=])(?:~?/(?!v\d/|api/)|[A-Z]:\\)(?:[\w.@+-]++[/\\])++(?:[\w@+-]|\.(?=\w))*+")
_HOST = re.compile(
    r"(?<![\w.-])(?:(?:[a-z0-9-]++\.(?=\w))++(?:local|lan|internal|net|com|io)(?![\w-]|\.\w)"
    r"|(?:(?<=tcp )|(?<=host )|(?<=to ))[a-z][a-z0-9.-]*+(?=:\d{2,5}\b))"
)


def without_ids(text: str) -> str:
    text = _HOST.sub("§", _PATH.sub("§", _LABELLED.sub(r"\1§", text)))
    return _WORD.sub(lambda word: "§" if _PREFIXED.match(word[0]) else _PART.sub(_unless_random, word[0]), text)


def _unless_random(part: re.Match[str]) -> str:
    """Words and amounts change between letters and digits once at most: float16, 1024MiB."""
    return "§" if _MIXED.search(part[0]) and not _DURATION.fullmatch(part[0]) else part[0]
