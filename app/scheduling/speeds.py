"""How fast a target is, as its answers have shown. Pure."""

from typing import Annotated

import msgspec
from msgspec.structs import replace

Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e9)]

SMALLEST_PREFILL = 128  # tokens. The time of a smaller one is all overhead
TELLING_PREFILL, TELLING_OUTPUT = 1000, 20  # tokens. A smaller sample moves the figure less
SHORTEST = 1e-4  # seconds
WEIGHT = 0.5  # of a new sample, so that a box which slows down is followed within a few requests
LEAST_SHARING = 0.1
MOST_SHARING = 4.0


class Speeds(msgspec.Struct, frozen=True, kw_only=True):
    """None is not known yet. It is stored, so its fields keep their names."""

    prefill: Positive | None = None  # prompt tokens a second
    decode: Positive | None = None  # output tokens a second
    load: Positive | None = None  # seconds to load the model
    output: Positive | None = None  # tokens in a usual answer
    sharing: Positive = 1.0  # the share of others' work that a request waits for, where they run at once

    def unmeasured(self) -> "Speeds":
        return replace(self, prefill=None, decode=None)


UNKNOWN_SPEEDS = Speeds()


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    """One answered attempt."""

    uncached: int  # tokens of its prompt
    output: int
    seconds: float
    first_output: float | None  # seconds. None where the reply came in one piece
    was_loaded: bool = True
    beside: float = 0  # seconds of other requests' work that it ran beside
    told_prefill: float | None = None  # seconds, where the engine reports them
    told_decode: float | None = None


def seconds_for(speeds: Speeds, uncached: float, output: float) -> float:
    assert speeds.prefill and speeds.decode
    return uncached / speeds.prefill + output / speeds.decode


def learned(speeds: Speeds, assumed: Speeds, timing: Timing) -> Speeds:
    """`assumed` is `speeds` with its gaps filled, as the scheduler had it."""
    speeds = replace(speeds, output=_blend(speeds.output, max(1, timing.output), 0.2))
    expected = seconds_for(assumed, timing.uncached, timing.output)
    prefill, decode = _phases(timing, assumed, expected)
    if not timing.was_loaded:
        until_output = timing.seconds - decode
        load = until_output - (timing.told_prefill or seconds_for(assumed, timing.uncached, 0))
        speeds = speeds if timing.beside else replace(speeds, load=_blend(speeds.load, max(load, until_output / 2)))
    elif timing.beside and speeds.prefill and speeds.decode:
        sharing = min(MOST_SHARING, max(LEAST_SHARING, (timing.seconds - expected) / timing.beside))
        return replace(speeds, sharing=_blend(speeds.sharing, sharing, 0.2))
    # A load, or a wait inside the box, would pass for a slow prefill.
    if timing.uncached >= SMALLEST_PREFILL and (timing.told_prefill or (timing.was_loaded and not timing.beside)):
        speeds = replace(speeds, prefill=_rate(speeds.prefill, timing.uncached, prefill, TELLING_PREFILL))
    if timing.output > 1 and (timing.first_output is not None or timing.told_decode or not timing.beside):
        speeds = replace(speeds, decode=_rate(speeds.decode, timing.output, decode, TELLING_OUTPUT))
    return speeds


def _phases(timing: Timing, assumed: Speeds, expected: float) -> tuple[float, float]:
    """Where nothing shows when the output began, the time is divided as it was expected to be."""
    first = timing.first_output
    if first is None or first > 0.98 * timing.seconds:  # some servers send a tool call only once it is whole
        first = timing.seconds * seconds_for(assumed, timing.uncached, 0) / max(expected, SHORTEST)
    return timing.told_prefill or first, timing.told_decode or timing.seconds - first


def _rate(before: float | None, tokens: int, seconds: float, telling: int) -> float:
    """Times are averaged, and not rates, so that one quick sample cannot hide a slow box."""
    each = max(seconds, SHORTEST) / tokens
    return min(1e8, 1 / _blend(1 / before if before else None, each, WEIGHT * min(1, tokens / telling)))


def _blend(before: float | None, sample: float, weight: float = WEIGHT) -> float:
    return max(1e-8, sample if before is None else before + weight * (sample - before))
