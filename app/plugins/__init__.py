"""Plugins, and the auxiliary tasks that they and failwise run."""

from app.plugins.isolation import Limits
from app.plugins.registry import Plugins, TaskSettings

__all__ = ["Limits", "Plugins", "TaskSettings"]
