"""The settings, and how a file, flags and the environment become them."""

from app.config.addresses import Listen
from app.config.errors import ConfigError, NoBackends
from app.config.loader import find_config, load_config
from app.config.models import (
    BackendConfig,
    CompressionConfig,
    Config,
    HealthConfig,
    LimitsConfig,
    ModelConfig,
    RetryConfig,
    StreamConfig,
    TaskConfig,
    TimeoutsConfig,
)

__all__ = [
    "BackendConfig",
    "CompressionConfig",
    "Config",
    "ConfigError",
    "HealthConfig",
    "LimitsConfig",
    "Listen",
    "ModelConfig",
    "NoBackends",
    "RetryConfig",
    "StreamConfig",
    "TaskConfig",
    "TimeoutsConfig",
    "find_config",
    "load_config",
]
