"""Settings whose feature is not built yet. Accepting one in silence would promise what does not happen."""

from collections.abc import Iterator

from pydantic import BaseModel

from app.config.errors import KeyPath

# * stands for any name.
UNBUILT = (
    "state",
)


def unbuilt_settings(config: BaseModel) -> Iterator[tuple[KeyPath, str]]:
    written = config.model_dump(exclude_unset=True)
    for setting in UNBUILT:
        for path, value in _find(written, setting.split("."), ()):
            if not _is_empty(value):
                yield path, "this version of failwise does not support that yet; remove it, or leave it empty or off"


def _is_empty(value: object) -> bool:
    return all(map(_is_empty, value.values())) if isinstance(value, dict) else not value


def _find(value: object, keys: list[str], path: KeyPath) -> Iterator[tuple[KeyPath, object]]:
    if not keys:
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            if keys[0] in ("*", key):
                yield from _find(item, keys[1:], (*path, key))
