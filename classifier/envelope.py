"""Takes an error out of its envelopes: nested, quoted, flattened into a sentence, framed as SSE, or HTML."""

import html
import re
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import islice

from classifier.echo import leads_to_echo
from classifier.literal import Leaf, leaves, unescape

MAX_NESTING = 6
MAX_FIELDS = 512  # of one layer

_MESSAGE_KEYS = frozenset(
    {"message", "msg", "error", "errors", "detail", "details", "raw", "error_message", "errormessage", "error_msg"}
    | {"errmsg", "err_msg", "status_msg", "description", "error_description", "title", "cause", "body", "text"}
)
_CODE_KEYS = frozenset(
    {"code", "type", "status", "reason", "error_type", "errortype", "__type", "status_code", "statuscode", "quotaid"}
)
# Beside the message, these can hold the cause.
_SIDE_KEY = re.compile(r"warning|traceback|stack|stderr|exception|error|message|detail|^(?:reason|data|logs?)$")
_ENVELOPE_KEYS = frozenset({"error", "errors", "message", "msg", "detail", "code", "error_message", "response"})
# What lies under these keys is the request, or the model's output.
_ECHO_KEYS = frozenset(
    {"input", "inputs", "messages", "prompt", "content", "request", "request_body", "tools", "arguments", "ctx"}
    | {"failed_generation", "flagged_input", "delta", "output", "instructions", "previous_errors", "function"}
    | {"user_message", "system_message", "last_message", "original_message", "input_data", "payload", "tool_calls"}
)
_STATUS_NAMES = frozenset(status.phrase for status in HTTPStatus)

_OPENING = re.compile(r"""(?:\[\s{0,8})?\{\s{0,40}(\\?)["']""")
_FRAMING = re.compile(r"^(?:(?:event|id|retry):.*+|:.*+|data: ?\[DONE\]|data: ?|error: ?(?=\{))", re.MULTILINE)
_HTML = re.compile(r"<(?:!doctype|html|head|body|title|h1)\b", re.IGNORECASE)
_MARKUP = re.compile(r"<(script|style)\b(?:[^<]++|<(?!/\1))*+|<[^<>]*+>", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,10};")
_NUMBER = re.compile(r"[0-9]{1,15}(?:\.[0-9]{1,9})?s?")


@dataclass(slots=True)
class Contents:
    prose: list[str] = field(default_factory=list)  # the words of every layer
    codes: list[str] = field(default_factory=list)  # outermost first
    numbers: dict[str, float] = field(default_factory=dict)  # by field name
    message: str = ""
    message_depth: int = -1


def unwrap(body: str) -> Contents:
    contents = Contents()
    _open(_FRAMING.sub("", body).strip().removeprefix("\ufeff"), contents, 0)
    if contents.message_depth < 0:
        contents.message = body.strip()
    return contents


def _open(text: str, contents: Contents, depth: int) -> None:
    opening = _OPENING.search(text) if depth < MAX_NESTING else None
    page = _HTML.search(text, 0, opening.start() if opening else len(text))
    if page:
        _keep(_ENTITY.sub(lambda e: html.unescape(e[0]), " ".join(_MARKUP.sub(" ", text).split())), contents, depth)
    elif opening is None or leads_to_echo(text[: opening.start()]):
        _keep(text, contents, depth)
    elif opening[1]:
        _open(unescape(text), contents, depth + 1)
    else:
        _open_literal(text, opening.start(), contents, depth)


def _open_literal(text: str, start: int, contents: Contents, depth: int) -> None:
    found, end = leaves(text, start)
    if start and not any(leaf.path and leaf.path[0] in _ENVELOPE_KEYS for leaf in found):
        # Not an error but a piece of the request.
        contents.prose.append(f"{text[:start]}§{text[end:]}")
        _offer(text, contents, depth)
        return
    contents.prose.append(text[:start])
    own = (leaf for leaf in found if leaf.path and _ECHO_KEYS.isdisjoint(leaf.path))
    for leaf in islice(own, MAX_FIELDS):
        _take(leaf, contents, depth + 1)
    if start:
        _offer(text, contents, depth)
    # The quote that closed a repr would otherwise open an echo.
    rest = text[end:].lstrip("'\"")
    if _OPENING.search(rest):
        _open(rest, contents, depth + 1)
    else:
        contents.prose.append(rest)


def _take(leaf: Leaf, contents: Contents, depth: int) -> None:
    key = leaf.path[-1]
    if key == "reason" and " " in leaf.text:
        _open(leaf.text, contents, depth)
    elif key in _CODE_KEYS or key.endswith("_code"):
        contents.codes.append(leaf.text[:100])
    elif key == "loc":
        contents.codes.append("field_validation")
    elif _NUMBER.fullmatch(leaf.text):
        contents.numbers[key] = float(leaf.text.removesuffix("s"))
    elif key in _MESSAGE_KEYS:
        if key == "message" and contents.message_depth == depth and contents.message in _STATUS_NAMES:
            contents.message_depth -= 1  # {"error": "Bad Request", "message": ...}: the second says more
        _open(leaf.text, contents, depth + (key == "raw"))
    elif _SIDE_KEY.search(key) or (key == "param" and " " in leaf.text):  # some put the explanation in `param`
        contents.prose.append(leaf.text)


def _keep(text: str, contents: Contents, depth: int) -> None:
    contents.prose.append(text)
    _offer(text, contents, depth)


def _offer(message: str, contents: Contents, depth: int) -> None:
    if message.strip() and depth > contents.message_depth:
        contents.message, contents.message_depth = message, depth
