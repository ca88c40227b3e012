"""OpenAI's Responses."""

from app.api.dialects.responses.dialect import ResponsesDialect

__all__ = ["ResponsesDialect"]
