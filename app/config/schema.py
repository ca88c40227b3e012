"""The JSON Schema for editors: python -m app.config.schema > docs/failwise.schema.json"""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from app.config.explain import sections
from app.config.models import Config
from classifier.own_rules import REASON_OF

_NULL = {"type": "null"}
_URLS = {"type": ["array", "string"], "items": {"type": "string"}}
_KEYS = {"type": ["array", "string", "number"], "items": {"type": ["string", "number"]}}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """What pydantic derives, widened by the short forms and empty values that the models accept."""
    schema = Config.model_json_schema(schema_generator=_Untitled)
    definitions = schema["$defs"]
    top = schema["properties"]
    _also(top["listen"], {"type": ["string", "integer"]})["default"] = str(Config().listen)
    _also(top["backends"], _URLS)
    _also(top["api_keys"], _KEYS)
    _also(top["rules"], {"enum": [False, "off"]})
    definitions["Cause"]["enum"] = list(REASON_OF)
    for path, model in sections():
        section = definitions[model.__name__] if path else schema
        section.pop("description", None)
        for key, setting in section["properties"].items():
            if key not in section.get("required", ()):
                _also(setting, _NULL)
        if shorthand := getattr(model, "shorthand", None):
            _also(section, _forms_of(section["properties"][shorthand]))
        elif "NAME" in path:
            _also(section, _NULL)
    return schema | {
        "$schema": _Untitled.schema_dialect,
        "title": "failwise config",
        "patternProperties": {"^x-": {"description": "Ignored. A place for YAML anchors."}},
    }


def _forms_of(setting: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in setting.items() if key not in ("description", "default")}


def _also(setting: dict[str, Any], form: dict[str, Any]) -> dict[str, Any]:
    own = {key: setting.pop(key) for key in _forms_of(setting)}
    forms = [*own.get("anyOf", [own]), *form.get("anyOf", [form])]
    setting["anyOf"] = [form for index, form in enumerate(forms) if form not in forms[:index]]
    return setting


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1, sort_keys=True))
