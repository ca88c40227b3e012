"""Waits and starvation in a simulated fleet, and how the scheduler's own cost grows."""

import argparse
import asyncio
import functools
import itertools
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

from app.fleet.admission import Slot
from app.scheduling.fair_queue import Claim
from bench.report import Target, conclude, table
from bench.simulation import BATCH, MODELS, PEOPLE, Box, Clock, Simulation, decide

BOXES, REQUESTS = 50, 10_000
FLEETS, DEPTHS = (5, 10, 25, 50), (10, 250)
ROUNDS, CALLS = 15, 100
NOISE = 1.2  # allowed over linear growth
MOST_FOR_DEPTH = 2  # a cost that grew with the queue would be up to 25 times


def _waits(runs: dict[str, Simulation]) -> list[Target]:
    rows, targets = [], []
    for name, run in runs.items():
        for who, keys in {"people": PEOPLE, "batch": (BATCH,), "all": (*PEOPLE, BATCH)}.items():
            waits = [each.ended - each.arrived for each in run.requests if each.key in keys and each.ended]
            rows.append([name, who, len(waits), f"{statistics.mean(waits):.1f}", f"{max(waits):.0f}"])
        found = f"{run.starved()} starved; the worst reached {max(run.turns_waited()):.2f} of the limit"
        targets.append(Target(f"No request starves with {name}", found, not run.starved()))
    table(["Balance", "Keys", "Answered", "Mean wait, s", "Longest, s"], rows)
    return targets


async def _decisions(run: Simulation, boxes: int) -> float:
    fleet, began = run.boxes[:boxes], time.process_time()
    for request in run.requests[:CALLS]:
        decide(fleet, request, by_speed=True)
    return (time.process_time() - began) / CALLS


async def _admissions(depth: int) -> float:
    """One request leaves, the next is admitted, and one arrives. Both depths have the same keys and models."""
    clock = Clock()
    queue = Box("box", clock, 600, 40, 8, "common").queue
    lanes = list(itertools.product(PEOPLE[:2], list(MODELS)[:2]))
    waiting = lanes * depth

    def enter(key: str, model: str) -> None:
        clock.now += 1
        queue.enter(Slot(queue, Claim(model=model, tokens=1000, arrived=clock.now, seconds=1, key=key)))

    for lane in waiting[: depth + 1]:
        enter(*lane)
    began = time.process_time()
    for _ in range(CALLS):
        [slot] = queue.running
        queue.leave(slot)
        await asyncio.sleep(0)
        enter(slot.claim.key, slot.claim.model)
    return (time.process_time() - began) / CALLS


async def _growth(name: str, sizes: tuple[int, ...], cost: Callable[[int], Awaitable[float]]) -> float:
    """The sizes take turns. Gives the median of the rounds' ratios, largest over smallest."""
    rounds = [[await cost(size) for size in sizes] for _ in range(ROUNDS)]
    rows = []
    for n, size in enumerate(sizes):
        ratios, micros = [each[n] / each[0] for each in rounds], statistics.median(each[n] for each in rounds) * 1e6
        rows.append(
            [size, f"{micros:.0f}", f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        )
    table([name, "CPU, µs", "Ratio", "Single rounds"], rows)
    return statistics.median(each[-1] / each[0] for each in rounds)


async def measure(seed: int) -> list[Target]:
    runs = {name: await Simulation(BOXES, REQUESTS, name == "fastest", seed).run() for name in ("fastest", "ordered")}
    targets, linear = _waits(runs), NOISE * FLEETS[-1] / FLEETS[0]
    boxes = await _growth("A decision: boxes", FLEETS, functools.partial(_decisions, runs["fastest"]))
    depth = await _growth("An admission: waiting", DEPTHS, _admissions)
    return [
        *targets,
        Target(f"A decision at 50 boxes: at most {linear:.0f}x that at 5", f"{boxes:.1f}x", boxes <= linear),
        Target(f"An admission at 250: at most {MOST_FOR_DEPTH}x that at 10", f"{depth:.2f}x", depth <= MOST_FOR_DEPTH),
    ]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.scheduling", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="for the boxes and the requests (default: 1)")
    return conclude(asyncio.run(measure(parser.parse_args(argv).seed)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
