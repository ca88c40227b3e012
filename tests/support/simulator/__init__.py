"""A simulated inference box on loopback, for the tests and the benchmarks.

async with Box("omlx", {"coder": 8192}) as box:
    box.fail(MemoryRefusal(), times=2)
    ...  # send requests to box.url, then read box.requests
"""

from tests.support.simulator.answer import TEXT, Answer, ToolCall, tokenize
from tests.support.simulator.box import Box
from tests.support.simulator.engines.generic import Generic, trailing_assistant_text
from tests.support.simulator.engines.ollama import Ollama
from tests.support.simulator.engines.omlx import GUARD_MESSAGE, Omlx
from tests.support.simulator.faults import (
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
from tests.support.simulator.one_shot import vector
from tests.support.simulator.prompt import count_tokens, template_complaint
from tests.support.simulator.state import Model, Received
from tests.support.simulator.wire import DONE, event

__all__ = [
    "DONE",
    "GUARD_MESSAGE",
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
    "Generic",
    "LeakedCall",
    "Loop",
    "MemoryRefusal",
    "Model",
    "Ollama",
    "Omlx",
    "OneToken",
    "Raw",
    "Received",
    "Reply",
    "SlowPrefill",
    "Stall",
    "ToolCall",
    "count_tokens",
    "event",
    "template_complaint",
    "tokenize",
    "trailing_assistant_text",
    "vector",
]
