"""A config file's bytes as plain data, with the line of every setting.

Scalars stay text, as typed, for the models to interpret: YAML alone would turn the name 1.10 into 1.1, and `no` into
false.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from app.config.errors import ConfigError, KeyPath, dotted, shown
from app.config.values import SWITCH

MAX_VALUES = 100_000  # Anchors that repeat each other multiply.
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_MODEL_SETTINGS = (("models", "defaults"), ("models", "overrides"))
_FREE_FORM = (("tasks", "extra_body"), *_MODEL_SETTINGS)
# YAML takes the brackets of ${NAME} and [::1] for its own, so private-use characters stand in while it parses.
_NOT_YAML = re.compile(r"\$\{[^{}\n\"']*\}|\[[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(%\w+)?\]")
_HIDE = str.maketrans("{}[]", "\ue000\ue001\ue002\ue003")
_RESTORE = {hidden: bracket for bracket, hidden in _HIDE.items()}
# Tabs that YAML allows and PyYAML does not: after a colon, comma or dash, before a comment, at the end of a line.
_SEPARATING_TABS = re.compile(r"(?m)(?<=[:,-])[ \t]*\t|(?<![ \t])[ \t]+(?=#|\r?$)")
# Text pasted from a web page has no-break spaces in its indentation and after its colons.
_PASTED_SPACES = re.compile(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+")
_VARIABLE = re.compile(r"\$(?P<escaped>\$)?\{(?P<name>[^}]*)(?P<closed>\}?)")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_NULL, _MERGE, _FLOAT = (f"tag:yaml.org,2002:{name}" for name in ("null", "merge", "float"))

# Only where PyYAML's own words hide the cause, or would quote a value that may be a key.
SYNTAX_HINTS = {
    r"undefined alias|alphabetic or numeric|'[%@]' that cannot start|tag handle": (
        "a value that starts with one of * & ! % @ needs quotes, unless it names an anchor defined above"
    ),
    r"character '\\t'|mapping values are not allowed|expected <block end>": (
        "check the quotes, that each key has a colon and a space, and the indentation, which takes no tabs"
    ),
}


@dataclass
class Document:
    """Nothing here is compared, so that two configs with the same settings are equal wherever they were written."""

    name: str = field(default="", compare=False)
    data: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    lines: dict[KeyPath, int] = field(default_factory=dict, compare=False, repr=False)

    def line_of(self, path: KeyPath) -> int | None:
        """The line of a setting, or of the nearest section around it."""
        return next((self.lines[path[:end]] for end in range(len(path), 0, -1) if path[:end] in self.lines), None)

    def place(self, path: KeyPath, line: int | None = None) -> str:
        line = line or self.line_of(path)
        return f"{self.name}, line {line}" if line else self.name

    def describe(self, path: KeyPath, cause: str, line: int | None = None) -> str:
        return ": ".join(part for part in (self.place(path, line), dotted(path), cause) if part)


def read_document(name: str, raw: bytes, environ: Mapping[str, str]) -> Document:
    document = Document(name)
    walker = _Walker(document, environ)
    try:
        root = _compose(_parsable(Reader(raw).buffer[:-1]))
        data = walker.value(root, ()) if root else None
    except ReaderError as error:
        line = raw.count(b"\n", 0, error.position) + 1
        raise ConfigError(document.describe((), "this is not plain text; save the file as UTF-8", line)) from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(document.describe((), *_syntax_error(error))) from None
    except RecursionError:
        raise ConfigError(document.describe((), "nested too deeply, or an anchor holds itself", walker.line)) from None
    if not isinstance(data, dict | None):
        raise ConfigError(document.describe((), "expected settings written as 'key: value', such as backends", 1))
    document.data = data or {}
    return document


def _compose(source: str) -> yaml.Node | None:
    loader = yaml.SafeLoader(source)
    try:
        return loader.get_single_node()
    except (ValueError, OverflowError):  # PyYAML lets these out for an escape beyond Unicode.
        raise yaml.MarkedYAMLError(problem="bad escape", problem_mark=loader.get_mark()) from None
    except RecursionError:
        raise yaml.MarkedYAMLError(problem="nested too deeply", problem_mark=loader.get_mark()) from None


def _parsable(source: str) -> str:
    source = source.removeprefix("\ufeff")
    if source.lstrip().startswith("{"):  # JSON, where a tab is only ever white space.
        source = source.replace("\t", " ")
    source = _SEPARATING_TABS.sub(lambda match: match[0].replace("\t", " "), source)
    source = _PASTED_SPACES.sub(lambda match: " " * len(match[0]), source)
    return _NOT_YAML.sub(lambda match: match[0].translate(_HIDE), source)


def _syntax_error(error: yaml.MarkedYAMLError) -> tuple[str, int | None]:
    """Without PyYAML's excerpt of the line, which may hold a key."""
    problem = error.problem or ""
    hint = next((hint for pattern, hint in SYNTAX_HINTS.items() if re.search(pattern, problem)), None)
    unfinished = re.search("end of stream|stream end|could not find", problem)
    mark = error.context_mark if unfinished and error.context_mark else error.problem_mark
    if not hint and error.context_mark and error.context:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    return f"not valid YAML: {hint or problem}", mark.line + 1 if mark else None


def _text(node: yaml.Node) -> str:
    # JSON writes an emoji as two escapes, which PyYAML leaves apart.
    return str(node.value).translate(_RESTORE).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _json_scalar(text: str, node: yaml.ScalarNode) -> object:
    if _JSON_NUMBER.fullmatch(text):
        return json.loads(text)
    if node.tag == _FLOAT and re.fullmatch(r"[+-]?\d{0,30}\.\d*", text):
        return float(text)
    return SWITCH.get(text.lower(), text)


class _Walker:
    def __init__(self, document: Document, environ: Mapping[str, str]) -> None:
        self.document = document
        self.environ = environ
        self.visits = 0
        self.line = 1  # of the latest node

    def value(self, node: yaml.Node, path: KeyPath) -> object:
        self._visit(node)
        if node.tag.startswith("!"):
            raise self._error(node, path, "a value that starts with ! needs quotes")
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, path)
        if isinstance(node, yaml.MappingNode):
            return {
                name: self._child(key, item, (*path, name)) for name, (key, item) in self._pairs(node, path).items()
            }
        return [self._child(item, item, (*path, index)) for index, item in enumerate(node.value)]

    def _child(self, start: yaml.Node, node: yaml.Node, path: KeyPath) -> object:
        self.document.lines[path] = start.start_mark.line + 1
        return self.value(node, path)

    def _pairs(self, node: yaml.Node, path: KeyPath) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own keys, then those that it merges in."""
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, path, "<< needs an anchor of 'key: value' settings")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            self._visit(key)
            if key.tag == _MERGE:
                for source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    merged = self._pairs(source, path) | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise self._error(key, path, "a key must be plain text")
            elif (name := _text(key)) in own:
                first = own[name][0].start_mark.line + 1
                raise self._error(key, path, f"duplicate key '{shown(name)}', first on line {first}")
            elif path or not name.startswith("x-"):  # As in Compose, a top-level x- key only holds anchors.
                own[name] = key, item
        return own | {name: pair for name, pair in merged.items() if name not in own}

    def _scalar(self, node: yaml.ScalarNode, path: KeyPath) -> object:
        if node.tag == _NULL:
            if (
                not node.value and node.end_mark.index > node.start_mark.index
            ):  # Only an anchor: a key like &x7 is lost.
                raise self._error(node, path, "a value that starts with & needs quotes")
            # YAML reads {top_k:20} and {top_p: 0,9} as having a field with no value, which a backend would ignore.
            if not node.value and len(path) > 3 and (path[0], path[2]) in _MODEL_SETTINGS:
                cause = "has a field with no value; write 'name: value', with a point in a decimal, or 'name: null'"
                raise ConfigError(self.document.describe(path[:3], cause, self.document.line_of(path)))
            return None
        text = _VARIABLE.sub(lambda match: self._variable(match, node, path), _text(node))
        free_form = (*path[:1], *path[2:3]) in _FREE_FORM  # No model says what type these are.
        return _json_scalar(text, node) if free_form and node.style is None else text

    def _variable(self, match: re.Match[str], node: yaml.Node, path: KeyPath) -> str:
        name = match["name"]
        if match["escaped"]:
            return match[0][1:]
        if not (match["closed"] and VARIABLE_NAME.fullmatch(name)):
            raise self._error(node, path, "a variable is written ${NAME}, with no default; $${ gives a plain ${")
        if name not in self.environ:
            raise self._error(node, path, f"the variable {name} is not set; add it to a file `env` beside the config")
        return self.environ[name]

    def _visit(self, node: yaml.Node) -> None:
        self.visits += 1
        self.line = node.start_mark.line + 1
        if self.visits > MAX_VALUES:
            raise self._error(node, (), f"the file expands to more than {MAX_VALUES} values")

    def _error(self, node: yaml.Node, path: KeyPath, cause: str) -> ConfigError:
        return ConfigError(self.document.describe(path, cause, node.start_mark.line + 1))
