"""What compression keeps of real transcripts, and what it costs. Exits with 1 if a target is missed.

FOLDER holds chat requests as *.json. An optional tau-ground-truth.data beside them maps file names to
{"actions": [...]}, the calls that each task expects. No model is called: the summariser's answer names nothing,
so every identifier that is kept was kept mechanically.
"""

import argparse
import asyncio
import gc
import json
import logging
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path

from engines.chat.messages import Message
from engines.chat.roles import INSTRUCTION_ROLES, disorder, units_of
from engines.context import summarize
from engines.context.contract import Job
from engines.context.summarize import SummarizeEngine
from engines.context.units import protected

CUTS = {"half": 0.5, "quarter": 0.25}
TRUTH_FILE = "tau-ground-truth.data"
SUMMARISER_WINDOW = 32_768
LARGE = 4_000_000  # bytes
LEAST_NEEDED_SHARE = 0.9
MOST_CPU_RATIO = 12
LONGEST_HOLD = 0.1  # seconds

# Deliberately not the engine's extractor, which would mark its own work.
_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_./@-]{4,}[A-Za-z0-9]")
_NAMES_SOMETHING = re.compile(r"\d|/.*[/.]")


@dataclass(frozen=True)
class Kept:
    """Of `total` identifiers, how many the engine keeps, and how many dropping the oldest messages keeps."""

    total: int = 0
    engine: int = 0
    dropping: int = 0

    def __add__(self, other: "Kept") -> "Kept":
        return Kept(self.total + other.total, self.engine + other.engine, self.dropping + other.dropping)


def strings_in(value: object) -> Iterator[str]:
    """Every string in a JSON value. Call arguments are decoded; call ids, which no later turn repeats, are left out."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from strings_in(each)
    elif isinstance(value, dict):
        for key, each in value.items():
            if key == "tool_calls":
                each = [json.loads(call["function"]["arguments"]) for call in each or ()]
            if key != "tool_call_id":
                yield from strings_in(each)


def words_in(value: object) -> set[str]:
    return {word for text in strings_in(value) for word in _WORD.findall(text)}


def identifiers_in(value: object) -> set[str]:
    """Words of six or more characters that hold a digit, or that look like a path."""
    return set(filter(_NAMES_SOMETHING.search, words_in(value)))


def needed_by(actions: list[dict[str, object]]) -> set[str]:
    """The identifiers in a task's expected calls, booking codes without a digit among them."""
    return identifiers_in(actions) | {word for word in words_in(actions) if word.isupper()}


async def _says_nothing(key: str, messages: list[Message]) -> str:
    return "The conversation went on."


def job_for(messages: list[Message], share: float) -> Job:
    """Its budget is the protected parts, and this share of the rest."""
    tokens = Job(0, 1.0, _says_nothing).count
    floor = tokens(protected(messages))
    return Job(floor + int((tokens(messages) - floor) * share), 1.0, _says_nothing, task_room=SUMMARISER_WINDOW)


def without_oldest(messages: list[Message], job: Job) -> list[Message]:
    """The baseline: the protected parts, and the newest whole units that fit beside them."""
    kept = protected(messages)
    spared, room = set(map(id, kept)), job.budget - job.count(kept)
    for unit in reversed(list(units_of([message for message in messages if id(message) not in spared]))):
        if (room := room - job.count(unit)) < 0:
            break
        kept += unit
    return kept


def kept_of(wanted: set[str], messages: list[Message], share: float) -> Kept:
    """Counts only what a cut could lose: identifiers in the history but not in its protected parts."""
    job = job_for(messages, share)
    short = asyncio.run(SummarizeEngine().compress(messages, job))
    if fault := disorder(short) or (job.count(short) > job.budget and "it is over the budget"):
        raise RuntimeError(f"the engine's result is not valid: {fault}")
    at_risk = wanted & words_in(messages) - words_in(protected(messages))
    return Kept(len(at_risk), len(at_risk & words_in(short)), len(at_risk & words_in(without_oldest(messages, job))))


def grown(histories: list[list[Message]], copies: int) -> list[Message]:
    """The histories end to end, each repeated in place, so that a cut falls on the same material at any size.

    Each copy has other digits, so that its identifiers are new.
    """
    turns = [[message for message in history if message["role"] not in INSTRUCTION_ROLES] for history in histories]
    return [_renumbered(message, copy) for history in turns for copy in range(copies) for message in history]


def _renumbered(message: Message, copy: int) -> Message:
    if not isinstance(content := message.get("content"), str):
        return dict(message)
    return {**message, "content": content.translate({48 + digit: 48 + (digit + copy) % 10 for digit in range(10)})}


def of_size(histories: list[list[Message]], size: int) -> list[Message]:
    """Copies of the histories in turn, until their JSON has `size` bytes."""
    messages: list[Message] = []
    for i, history in zip(count(), cycle(histories)):
        more = [_renumbered(message, i // len(histories)) for message in grown([history], 1)]
        messages += more
        if (size := size - len(json.dumps(more))) <= 0:
            break
    return messages


def cpu_seconds(histories: list[list[Message]], share: float, runs: int) -> list[float]:
    """The best process time for each. They take turns, so that a busy spell does not fall on one alone."""
    best = [float("inf")] * len(histories)
    for _ in range(runs):
        for i, messages in enumerate(histories):
            job = job_for(messages, share)
            gc.collect()
            start = time.process_time()
            asyncio.run(SummarizeEngine().compress(messages, job))
            best[i] = min(best[i], time.process_time() - start)
    return best


async def longest_hold(work: "asyncio.Future[list[Message]]") -> float:
    """The longest wait of a task that wants to run every millisecond. Other load on the machine adds to it."""
    longest = 0.0
    while not work.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start)
    await work
    return longest


async def _hold_while_compressing(messages: list[Message], job: Job) -> float:
    return await longest_hold(asyncio.create_task(SummarizeEngine().compress(messages, job)))


def report_kept(title: str, wanted: dict[str, set[str]], histories: dict[str, list[Message]]) -> Kept:
    """Prints a table, and returns its total at a half."""
    rows = {name: [kept_of(words, histories[name], share) for share in CUTS.values()] for name, words in wanted.items()}
    rows["**All**"] = [sum(column, Kept()) for column in zip(*rows.values(), strict=True)]
    print(f"| {title} | At risk |", *(f"{cut.title()}: failwise | {cut.title()}: drop oldest |" for cut in CUTS))
    print("|---" * (2 + 2 * len(CUTS)) + "|")
    for name, row in rows.items():
        shares = (f"{n / kept.total:.0%}" if kept.total else "-" for kept in row for n in (kept.engine, kept.dropping))
        print(f"| {name} | {row[0].total} | {' | '.join(shares)} |")
    print()
    return rows["**All**"][0]


def report_costs(histories: list[list[Message]], runs: int) -> list[str]:
    """Prints the figures, and returns the targets that were missed."""
    missed, large = [], of_size(histories, LARGE)
    pair = [grown(histories, 1), grown(histories, 10)]
    sizes = [len(json.dumps(messages)) / 1e6 for messages in (*pair, large)]
    for cut, share in CUTS.items():
        one, ten = cpu_seconds(pair, share, runs)
        print(f"CPU, to a {cut}: {one:.3f} s for {sizes[0]:.1f} MB, {ten:.3f} s for ten times that: {ten / one:.1f}x")
        hold = max(asyncio.run(_hold_while_compressing(large, job_for(large, share))) for _ in range(runs))
        print(f"Longest hold of the event loop, {sizes[2]:.1f} MB to a {cut}: {hold * 1000:.0f} ms")
        missed += [f"CPU at a {cut}"] * (ten > one * MOST_CPU_RATIO) + [f"hold at a {cut}"] * (hold >= LONGEST_HOLD)
    return missed


def load(folder: Path) -> tuple[dict[str, list[Message]], dict[str, set[str]]]:
    histories = {path.stem: json.loads(path.read_bytes())["messages"] for path in sorted(folder.glob("*.json"))}
    if not histories:
        raise ValueError("it holds no *.json file")
    truth = json.loads((folder / TRUTH_FILE).read_bytes()) if (folder / TRUTH_FILE).exists() else {}
    return histories, {
        name: needed_by(truth[f"{name}.json"]["actions"]) for name in histories if f"{name}.json" in truth
    }


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.compression", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each cost; 0 skips the costs (default: 5)")
    args = parser.parse_args(argv)
    summarize.log.addHandler(logging.NullHandler())  # it refuses each summary here
    try:
        histories, needed = load(args.folder)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read transcripts from {args.folder}: {error!r}")
    report_kept("All identifiers", {name: identifiers_in(each) for name, each in histories.items()}, histories)
    missed = []
    if needed:
        kept = report_kept("Needed by the task", needed, histories)
        missed += ["needed identifiers at a half"] * (kept.engine < kept.total * LEAST_NEEDED_SHARE)
    if args.runs > 0:
        missed += report_costs(list(histories.values()), args.runs)
    print(f"Missed: {', '.join(missed)}" if missed else "No target was missed.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
