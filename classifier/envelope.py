"""Takes an error out of its envelopes: nested, quoted, flattened into a sentence, framed as SSE, or HTML."""

import html
import re
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import islice

from classifier.echo import leads_to_echo, speaks_of_output
from classifier.literal import Leaf, leaves, unescape

MAX_NESTING = 6
MAX_FIELDS = 512  # of one layer
_INNERMOST = 2 * MAX_NESTING + 2  # deeper than any layer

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
_ID_KEY = re.compile(r"(?:[_-]|error|message|exception)id$")
_ERROR_WORD = re.compile(r"err(?:or|_?msg)|exception|fail|\bfault|^details?$|status_(?:msg|code)", re.IGNORECASE)
_STATUS_NAMES = frozenset(status.phrase for status in HTTPStatus)

_OPENING = re.compile(r"""(?:\[\s{0,8})?\{\s{0,40}(\\?)["']""")
_FRAMING = re.compile(r"^(?:(?:event|id|retry):.*+|:.*+|data: ?\[DONE\]|data: ?|error: ?(?=\{))", re.MULTILINE)
_HTML = re.compile(r"<(?:!doctype|html|head|body|title|h1)\b", re.IGNORECASE)
_MARKUP = re.compile(r"<(script|style)\b(?:[^<]++|<(?!/\1))*+|<[^<>]*+>", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,10};")
_NUMBER = re.compile(r"[0-9]{1,15}(?:\.[0-9]{1,9})?s?")


@dataclass(slots=True, kw_only=True)
class Contents:
    prose: list[str] = field(default_factory=list)  # the words of every layer
    codes: list[str] = field(default_factory=list)  # outermost first
    numbers: dict[str, float] = field(default_factory=dict)  # by field name
    message: str = ""
    message_depth: int = -1
    is_error: bool = True  # by its status; otherwise the body may be an answer in a shape that we do not know


def unwrap(body: str, is_error: bool = True) -> Contents:
    contents = Contents(is_error=is_error)
    _open(_FRAMING.sub("", body).strip().removeprefix("\ufeff"), contents, 0)
    if contents.message_depth < 0:
        contents.message = body.strip()
    return contents


def _open(text: str, contents: Contents, depth: int) -> None:
    opening = _OPENING.search(text) if depth < MAX_NESTING else None
    page = _HTML.search(text, 0, opening.start() if opening else len(text))
    if opening and speaks_of_output(text[: opening.start()]):
        _offer(text, contents, _INNERMOST)  # a "message" in the JSON that follows may be the model's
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
    if start and speaks_of_output(text[end:]):
        _offer(text, contents, _INNERMOST)
    if start and not any(leaf.path and leaf.path[0] in _ENVELOPE_KEYS for leaf in found):
        # Not an error but a piece of the request.
        contents.prose.append(f"{text[:start]}§{text[end:]}")
        _offer(text, contents, depth)
        return
    if not (depth or start or contents.is_error or any(map(_tells_of_error, found))):
        found = [leaf for leaf in found if leaf.path in (("message",), ("msg",)) or not _holds_words(leaf)]
    contents.prose.append(text[:start])
    if any("failed_generation" in leaf.path and leaf.text for leaf in found):
        contents.codes.append("failed_generation")  # what it holds is an echo, but it shows that the model had written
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


def _tells_of_error(leaf: Leaf) -> bool:
    if any(map(_ERROR_WORD.search, leaf.path)):
        return True
    is_code = leaf.path[-1:] == ("object",) or not _CODE_KEYS.isdisjoint(leaf.path[-1:])
    return is_code and bool(_ERROR_WORD.search(leaf.text) or re.fullmatch(r"[45]\d\d", leaf.text))


def _holds_words(leaf: Leaf) -> bool:
    return any(key in _MESSAGE_KEYS or key == "reason" or _SIDE_KEY.search(key) for key in leaf.path[-1:])


def _take(leaf: Leaf, contents: Contents, depth: int) -> None:
    key = leaf.path[-1]
    if _ID_KEY.search(key) and key not in _CODE_KEYS:
        return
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
        contents.message = message
        contents.message_depth = depth
