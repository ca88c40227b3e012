"""Clients' keys: a list of them, or each under a name with its own rights."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator

from app.config import values as v
from app.config.errors import BadEntry, BadSetting, nearest
from app.config.values import Section

Priority = Literal["low", "normal", "high"]
_LIST = TypeAdapter(v.Keys, config={"hide_input_in_errors": True})


class KeyConfig(Section):
    shorthand = "key"
    never_empty = ("models", "paid")

    key: v.Key = Field(repr=False, description="What the client sends.")
    priority: Annotated[Priority, BeforeValidator(v.folded)] = Field(
        default="normal", description="Its share of a busy backend."
    )
    max_concurrency: v.OptionalCount = Field(default=None, description="Its requests beyond this many wait.")
    models: v.Names | None = Field(default=None, description="The only models that it may use, such as coder or qwen*.")
    paid: v.Switch = Field(default=True, description="Whether its requests may go to a paid backend.")
    admin: v.Switch = Field(default=False, description="It sees everyone's requests, and /metrics.")

    @field_validator("key", mode="before")
    @classmethod
    def _is_no_switch(cls, value: object) -> object:
        if v.is_off(value) or _is_switch(value):
            raise ValueError("is empty, on or off; give a key, or remove the name")
        return value


class UnnamedKey(KeyConfig):
    """One of a list, which may do everything."""


def as_named(value: object) -> object:
    """A list's keys get names that only this file uses."""
    for index, item in enumerate(value) if isinstance(value, list) else ():
        if isinstance(item, dict):
            raise BadSetting((index,), "write each named key as 'name: KEY', with no dash before it")
    if not isinstance(value, dict):
        keys = enumerate(_LIST.validate_python(value))
        return {f"[{index}]": UnnamedKey.model_construct(key=key, admin=True) for index, key in keys}
    for name, item in value.items():
        if item is None:
            raise BadEntry((name,), "has an entry with nothing after it; write each as 'name: KEY', or a list as [KEY]")
        if isinstance(item, dict) and "key" not in item and item.keys() <= KeyConfig.model_fields.keys():
            raise BadEntry((name,), "has an entry with no key; write it as 'name: {key: KEY, ...}'")
        if _is_a_setting(name, item):
            raise BadSetting((name,), "is a setting where a name belongs; indent it under a name of your choice")
    return value


def check_distinct(keys: dict[str, KeyConfig]) -> dict[str, KeyConfig]:
    names: dict[str, str] = {}
    for name, its in keys.items():
        if names.setdefault(its.key, name) != name:
            raise BadSetting((name,), "has the same key as an earlier name; each needs its own")
    return keys


def combined(own: dict[str, KeyConfig], outside: dict[str, KeyConfig]) -> dict[str, KeyConfig]:
    """A key that the file has too keeps the rights that it has there."""
    known = {its.key for its in own.values()}
    return own | {f"FAILWISE_API_KEYS{name}": its for name, its in outside.items() if its.key not in known}


def _is_a_setting(name: str, item: object) -> bool:
    """Indented too little, `priority: low` would pass for a client whose key is "low", and so would a misspelling."""
    if isinstance(item, dict | KeyConfig):
        return False
    if name in KeyConfig.model_fields:
        return name != "admin" or _is_switch(item)
    meant = nearest(name, ("priority", "max_concurrency", "models"), cutoff=0.8)
    return bool(meant) or str(item).strip().lower() in get_args(Priority)


def _is_switch(value: object) -> bool:
    return str(value).strip().lower() in v.SWITCH
