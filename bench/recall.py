"""What recall brings back, and what it costs. No model is called: the digest is excerpts.

FOLDER holds agents' chat requests as *.json. LOCOMO is locomo10.json from github.com/snap-research/locomo.
"""

import argparse
import asyncio
import json
import re
import time
from collections import Counter
from pathlib import Path
from weakref import WeakValueDictionary

from app.compression.compressor import Compressor
from app.compression.remembered import RememberedHistory
from app.rewrite.compaction import CompressedHistory, TokenBudget
from app.rewrite.recall import excerpts_for
from app.store.memory import MemoryStore
from bench.compression import identifiers_in, job_for, load, of_size, strings_in, words_in
from bench.report import Target, conclude, table
from engines.chat.messages import Message, calls_of
from engines.chat.request import Endpoint, Request, chat_size
from engines.context.contract import Job
from engines.context.trim import TrimEngine

CHAT_WINDOW = 8192
SMALL, LARGE = 2_500_000, 25_000_000  # bytes
MOST_SECONDS = 0.1
MOST_GROWTH = 12
SOME_TOOLS = [{"type": "function", "function": {"name": "tool"}}]


class Conversation:
    """Shortens turn after turn, as the proxy would."""

    def __init__(self, window: int, **fields: object) -> None:
        self._budget = TokenBudget(route="m", window=window, window_is_guessed=False, token_ratio=1)
        self._fields = fields
        self._store = MemoryStore(time.monotonic)

    async def shortened(self, messages: list[Message]) -> CompressedHistory | None:
        body = {"messages": messages, **self._fields}
        request = Request(Endpoint.CHAT, body, chat_size(body))
        remembered = RememberedHistory(self._store, WeakValueDictionary(), "", request)
        its = Compressor(
            request=request, engine="trim", run_engine=_trim, run_task=None, remembered=remembered, recalls=True
        )
        history = await its.reuse(lambda: self._budget.window)
        is_too_long = (history or request).estimated_tokens >= self._budget.window
        return await its.compress(self._budget, history) if is_too_long else history


async def _trim(messages: list[Message], job: Job) -> tuple[str, list[Message]]:
    return "trim", await TrimEngine().compress(messages, job)


def both_ways(history: CompressedHistory) -> dict[str, list[Message]]:
    return {"without": history.messages, "with": history.recall.quoted_in(history.messages)}


async def for_next_calls(messages: list[Message], window: int) -> Counter[str]:
    """Of what each call repeats from the history before it, how much was in its shortened prompt."""
    conversation = Conversation(window, tools=SOME_TOOLS)
    found = Counter[str]()
    for place, message in enumerate(messages):
        if place and message["role"] == "assistant" and (history := await conversation.shortened(messages[:place])):
            calls = {"tool_calls": calls_of(message)}
            for kind, named in (("identifiers", identifiers_in(calls)), ("long words", words_in(calls))):
                wanted = named & words_in(messages[:place]) if named else set()
                found[kind] += len(wanted)
                found.update({f"{kind} {way}": len(wanted & words_in(its)) for way, its in both_ways(history).items()})
    return found


async def for_questions(sample: dict) -> Counter[str]:
    """How often the prompt holds the turn that answers a question, among those that one turn answers."""
    talk = sample["conversation"]
    turns = [turn for name, its in talk.items() if re.fullmatch(r"session_\d+", name) for turn in its]
    texts = {turn["dia_id"]: " ".join(turn["text"].split()) for turn in turns}
    roles = {talk["speaker_a"]: "user", talk["speaker_b"]: "assistant"}
    messages = [{"role": roles[turn["speaker"]], "content": turn["text"]} for turn in turns]
    messages.append({"role": "assistant", "content": "Go on."})
    conversation = Conversation(CHAT_WINDOW)
    found = Counter[str]()
    for each in sample["qa"]:
        is_answered = "answer" in each and len(each["evidence"]) == 1 and each["evidence"][0] in texts
        question = {"role": "user", "content": each["question"]}
        if is_answered and (history := await conversation.shortened([*messages, question])):
            found["answers"] += 1
            for way, its in both_ways(history).items():
                found[f"answers {way}"] += texts[each["evidence"][0]] in " ".join(" ".join(strings_in(its)).split())
    return found


def cpu_seconds(histories: list[list[Message]]) -> list[float]:
    """For each size, the best of five searches for the same call and result."""
    last = max(place for place, message in enumerate(histories[-1]) if message["role"] == "tool")
    wholes = [[*of_size(histories, size), *histories[-1][last - 1 : last + 1]] for size in (SMALL, LARGE)]
    best = [float("inf")] * len(wholes)
    for place, whole in [*enumerate(wholes)] * 5:
        began = time.process_time()
        excerpts_for(whole, whole[-2:], len(whole) - 2, 3000)
        best[place] = min(best[place], time.process_time() - began)
    return best


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench recall", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--locomo", type=Path)
    args = parser.parse_args(argv)
    histories = list(load(args.folder)[0].values())
    found = sum((asyncio.run(for_next_calls(each, job_for(each, 0.25).budget)) for each in histories), Counter[str]())
    for sample in json.loads(args.locomo.read_bytes()) if args.locomo else ():
        found += asyncio.run(for_questions(sample))
    rows = (
        [kind, found[kind], *(f"{found[f'{kind} {way}'] / found[kind]:.1%}" for way in ("without", "with"))]
        for kind in ("identifiers", "long words", "answers")
        if found[kind]
    )
    table(["In the prompt", "Of", "Without recall", "With"], rows)
    small, large = cpu_seconds(histories)
    return conclude(
        [
            Target("Under 100 ms of CPU for 2.5 MB", f"{small * 1000:.0f} ms", small < MOST_SECONDS),
            Target(f"At most {MOST_GROWTH} times that for 25 MB", f"{large / small:.1f}", large <= MOST_GROWTH * small),
        ]
    )
