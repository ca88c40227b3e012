"""How much time and room a plugin gets."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limits:
    load_seconds: float = 15
    hook_seconds: float = 60  # on top of the longest timeout among the plugin's tasks
    hook_calls: int = 16  # of one callback, at once
    backlog_calls: int = 1000  # of one callback, waiting or under way
    backlog_bytes: int = 64 << 20
    drain_seconds: float = 10
    clone_seconds: float = 10
    compress_timeouts: float = 2  # times the compression task's, so that an engine outlives a call that timed out
    conversations: int = 1000
    idle_seconds: float = 3600
    sweep_seconds: float = 60
    shutdown_seconds: float = 5
