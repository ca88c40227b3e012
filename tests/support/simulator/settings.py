"""The part of a box that its engine and its completions read."""

from collections.abc import Callable

from tests.support.simulator.answer import Answer
from tests.support.simulator.state import Model, Received


class Settings:
    def __init__(self, models: dict[str, Model], answer: Answer | Callable[[Received], Answer]) -> None:
        self.models = models
        self.answer = answer
        self.continues = True  # false: a request to continue is ignored, and the answer starts afresh
        self.chars_per_token = 4.0
        self.pace = 0.0  # seconds for each delta
        self.keepalive = 10.0  # seconds between oMLX's keep-alives
