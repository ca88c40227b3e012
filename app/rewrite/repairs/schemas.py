"""Makes a schema simpler for a grammar compiler or a template.

No parameter is ever lost. A constraint that goes is written into the description, so the model is still told of it.
"""

import itertools
from collections.abc import Callable, Collection, Iterator

from app.rewrite import fingerprint
from app.rewrite.repairs.fields import without_field
from classifier.refusals import Refusal, plain
from engines.chat.json import Json, as_json, section
from engines.chat.request import Request

HOLD_A_SCHEMA_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "then", "else")
ANNOTATIONS = frozenset({"$schema", "$id", "$comment", "title", "additionalProperties", "unevaluatedProperties"})
CONSTRAINTS = frozenset(
    {
        *("pattern", "format", "minLength", "maxLength", "contentEncoding", "contentMediaType"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minItems", "maxItems", "uniqueItems", "contains", "minContains", "maxContains"),
        *("minProperties", "maxProperties", "propertyNames", "patternProperties", "dependentRequired"),
        *("not", "default", "examples", "deprecated", "readOnly", "writeOnly", "nullable"),
    }
)
SAY_THE_TYPE = frozenset({"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const", "properties", "items"})
ANY_VALUE: list[Json] = [{"type": kind} for kind in ("string", "number", "boolean", "null", "object")]
ANY_VALUE.append({"type": "array", "items": {}})
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
MOST_INLINED = 200  # references in one schema. They can multiply
MOST_NODES_WRITTEN = 200_000  # in all the schemas of a request

Change = Callable[[Json], Json]


def keywords_refused(refusal: Refusal, request: Request) -> list[str]:
    return sorted(each for each in (*CONSTRAINTS, *ANNOTATIONS, "const") if plain(each) in refusal.unknown_fields)


def schemas_digest(request: Request) -> str:
    """A refusal that names no keyword shows only that these very schemas are too much."""
    return fingerprint.digest(request.body.get("tools"), request.body.get("response_format"))


def without_keyword(request: Request, keyword: str) -> Request:
    return _each_schema(request, lambda schema: _each_node(schema, lambda node: _without(node, {keyword})))


def without_unanchored_patterns(request: Request, _: str) -> Request:
    def change(node: Json) -> Json:
        pattern = str(node.get("pattern", "^$"))
        return node if pattern.startswith("^") and pattern.endswith("$") else _without(node, {"pattern"})

    return _each_schema(request, lambda schema: _each_node(schema, change))


def not_strict(request: Request, digest: str) -> Request:
    return without_field(request, "strict") if digest == schemas_digest(request) else request


def simplified(request: Request, digest: str) -> Request:
    return _spelled_out(_without_constraints(request)) if digest == schemas_digest(request) else request


def _without_constraints(request: Request) -> Request:
    def change(node: Json) -> Json:
        has_odd_enum = isinstance(node.get("enum"), list) and not all(isinstance(each, str) for each in node["enum"])
        return _without(node, CONSTRAINTS | {"$schema", "const"} | ({"enum"} if has_odd_enum else set()))

    return _each_schema(request, lambda schema: _each_node(schema, change))


def _spelled_out(request: Request) -> Request:
    nodes = itertools.count()
    request = _each_schema(request, lambda schema: _each_node(_inlined(schema, nodes), _explicit))
    blanks = {"description": "", "parameters": {"type": "object", "properties": {}}}
    return _each_function(request, lambda function: function | {k: v for k, v in blanks.items() if not function.get(k)})


def _each_function(request: Request, change: Change) -> Request:
    def changed(tool: object) -> object:
        function = section(tool, "function") if isinstance(tool, dict) else {}
        return {**tool, "function": change(function)} if isinstance(tool, dict) and function else tool

    tools = request.body.get("tools")
    return request.with_fields(tools=list(map(changed, tools))) if isinstance(tools, list) else request


def _each_schema(request: Request, change: Change) -> Request:
    def within(holder: Json, key: str) -> Json:
        return {**holder, key: change(holder[key])} if section(holder, key) else holder

    request = _each_function(request, lambda function: within(function, "parameters"))
    wanted = section(request.body, "response_format")
    if not section(wanted, "json_schema"):
        return request
    return request.with_fields(response_format={**wanted, "json_schema": within(wanted["json_schema"], "schema")})


def _each_node(schema: Json, change: Change) -> Json:
    return change(_with_children(schema, lambda child: _each_node(child, change)))


def _with_children(schema: Json, change: Change) -> Json:
    """Only at the places where a schema stands, since a parameter may itself be called `pattern`."""

    def changed(value: object) -> object:
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value) if isinstance(value, dict) else value

    by_name = {
        key: {name: changed(its) for name, its in schema[key].items()}
        for key in HOLD_A_SCHEMA_BY_NAME
        if isinstance(schema.get(key), dict)
    }
    return schema | by_name | {key: changed(schema[key]) for key in HOLD_SCHEMAS if key in schema}


def _without(node: Json, keywords: Collection[str]) -> Json:
    gone = {key: value for key, value in node.items() if key in keywords and '"properties"' not in as_json(value)}
    kept = {key: value for key, value in node.items() if key not in gone}
    values = gone["enum"] if isinstance(gone.get("enum"), list) else [gone["const"]] if "const" in gone else []
    if len(kinds := {TYPES.get(type(value)) for value in values}) == 1 and None not in kinds:
        kept.setdefault("type", kinds.pop())
    if isinstance(gone.get("const"), str):
        kept["enum"] = [gone.pop("const")]
    if told := ", ".join(f"{key}: {as_json(value)}" for key, value in gone.items() if key not in ANNOTATIONS):
        kept["description"] = f"{kept.get('description') or ''} ({told})".lstrip()
    return kept


def _inlined(root: Json, nodes: Iterator[int]) -> Json:
    """With every local reference written out. A schema that refers to itself, or would grow too much, stays."""
    count = itertools.count()
    stays = []

    def inline(node: Json, path: tuple[str, ...]) -> Json:
        reference = node.get("$ref")
        is_too_much = next(nodes) >= MOST_NODES_WRITTEN
        if not isinstance(reference, str):
            return _with_children(node, lambda child: inline(child, path))
        holder, _, name = reference.removeprefix("#/").partition("/")
        if (
            is_too_much
            or reference in path
            or next(count) >= MOST_INLINED
            or len(path) > 8
            or not section(section(root, holder), name)
        ):
            stays.append(reference)
            return node
        return inline(root[holder][name] | _but(node, "$ref"), (*path, reference))

    written_out = inline(_but(root, "$defs", "definitions"), ())
    return root if stays else written_out


def _but(node: Json, *keys: str) -> Json:
    return {key: value for key, value in node.items() if key not in keys}


def _explicit(node: Json) -> Json:
    """The same meaning, in the forms that the fewest servers refuse."""
    kind = node.get("type")
    if isinstance(kind, list) and len(kind) == 1:
        node = {**node, "type": (kind := kind[0])}
    if isinstance(kind, list) and "anyOf" not in node:
        node = _but(node, "type") | {"anyOf": [{"type": each} for each in kind]}
    if properties := section(node, "properties"):
        node = {
            **node,
            "properties": {name: {"anyOf": ANY_VALUE} if its is True else its for name, its in properties.items()},
        }
    if kind == "array" and not isinstance(node.get("items"), dict | list):
        node = {**node, "items": {}}
    if kind == "object" and "properties" not in node:
        node = {**node, "properties": {}}
    return node if SAY_THE_TYPE & node.keys() or not node else {**node, "anyOf": ANY_VALUE}
