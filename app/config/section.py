"""What every group of settings has in common."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from app.config.errors import BadSetting


class BadEntry(BadSetting):
    """Its line is given and its name is not, as what stands there may be a key."""


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, validate_default=True)

    shorthand: ClassVar[str | None] = None  # The key that a bare value stands for.

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, value: object) -> object:
        """An empty section or setting means its default."""
        if value is None:
            return {}
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}
        return {cls.shorthand: value} if cls.shorthand else value
