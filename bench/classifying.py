"""The classifier's time on bodies that are built to be slow."""

import functools
import time
import timeit

from bench.report import Target, table
from classifier import MAX_BODY, Failure, classify

SIZES = {"8 KiB": 2**13, "16 KiB": 2**14, "32 KiB": 2**15, "64 KiB": MAX_BODY, "10 MB": 10**7}
# An opening, and a piece that is repeated to fill the size.
BODIES = {
    "near misses": ("", "maximum context memory limit of tokens would "),
    "amounts": ("", "1,234 tokens > 5.6 GB, "),
    "digits": ("", "9"),
    "one word": ("", "a"),
    "spaces": ("context length", " "),
    "quotes": ("", "'a \"b `c "),
    "brackets": ("", "[{"),
    "nested errors": ("", '{"error":'),
    "escapes": ('{"error":{"message":"', '\\\\\\"{'),
    "tags": ("<html>", "<p <b>"),
    "events": ("", 'data: {"error":"x"}\n\n'),
}
# Eight times the size costs 8 times as much if the work is linear, and 64 times if it is quadratic.
MOST_GROWTH = 16
MOST_BEYOND_LIMIT = 2


def seconds(opening: str, piece: str, size: int, runs: int) -> float:
    failure = Failure(400, body=(opening + piece * (size // len(piece) + 1))[:size].encode())
    classify(failure)  # a pattern is compiled at its first use
    return min(timeit.repeat(functools.partial(classify, failure), timer=time.process_time, repeat=runs, number=1))


def measure(runs: int) -> list[Target]:
    times = {name: [seconds(*body, size, runs) for size in SIZES.values()] for name, body in BODIES.items()}
    table(["Classifying, ms", *SIZES], ([name, *(f"{each * 1000:.2f}" for each in row)] for name, row in times.items()))
    return targets(times)


def targets(times: dict[str, list[float]]) -> list[Target]:
    growth, steepest = max((row[3] / row[0], name) for name, row in times.items())
    beyond = max(row[4] for row in times.values()) / max(row[3] for row in times.values())
    return [
        Target(
            f"Classifying is linear: 64 KiB at most {MOST_GROWTH}x 8 KiB",
            f"{growth:.1f}x ({steepest})",
            growth <= MOST_GROWTH,
        ),
        Target(
            f"Classifying stops at 64 KiB: 10 MB at most {MOST_BEYOND_LIMIT}x that",
            f"{beyond:.1f}x",
            beyond <= MOST_BEYOND_LIMIT,
        ),
    ]
