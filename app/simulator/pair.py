"""The demo's fleet: two boxes of different makes that serve one model."""

from app.simulator.box import Box

MODEL = "storyteller"
WINDOW = 4096
PACE = 0.01


def two_boxes() -> dict[str, Box]:
    boxes = {"studio": Box("omlx", {MODEL: WINDOW}, history=10), "mini": Box("llamacpp", {MODEL: WINDOW}, history=10)}
    for box in boxes.values():
        box.pace = PACE
    return boxes
