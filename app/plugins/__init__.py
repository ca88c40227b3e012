"""Plugins, and the auxiliary tasks that they and failwise run."""

from app.plugins.faults import LoadError
from app.plugins.limits import Limits
from app.plugins.plugins import Plugins
from app.plugins.tasks import TaskSettings

__all__ = ["Limits", "LoadError", "Plugins", "TaskSettings"]
