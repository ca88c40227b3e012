"""OpenAI's Responses, with nothing stored."""

from app.api.dialects.responses.dialect import ResponsesDialect

__all__ = ["ResponsesDialect"]
