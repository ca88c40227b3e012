"""A simulated inference box on loopback, for the tests, the demo and the benchmark.

async with Box("omlx", {"coder": 8192}) as box:
    box.fail(MemoryRefusal(), times=2)
    ...  # send requests to box.url, then read box.requests
"""

from app.simulator.answer import TEXT, Answer, ToolCall
from app.simulator.box import Box
from app.simulator.faults import (
    Abort,
    BadAnswer,
    CleanEnd,
    Cut,
    CutCall,
    EmptyTurn,
    ErrorIn200,
    Fault,
    Frozen,
    Garbage,
    LeakedCall,
    Loop,
    MemoryRefusal,
    OneToken,
    Raw,
    Reply,
    SlowPrefill,
    Stall,
)
from app.simulator.state import Model, Received

__all__ = [
    "TEXT",
    "Abort",
    "Answer",
    "BadAnswer",
    "Box",
    "CleanEnd",
    "Cut",
    "CutCall",
    "EmptyTurn",
    "ErrorIn200",
    "Fault",
    "Frozen",
    "Garbage",
    "LeakedCall",
    "Loop",
    "MemoryRefusal",
    "Model",
    "OneToken",
    "Raw",
    "Received",
    "Reply",
    "SlowPrefill",
    "Stall",
    "ToolCall",
]
