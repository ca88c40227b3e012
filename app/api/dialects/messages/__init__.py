"""Anthropic's Messages API."""

from app.api.dialects.messages.dialect import MessagesDialect

__all__ = ["MessagesDialect"]
