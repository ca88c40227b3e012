"""What happens around the traffic: config edits, restarts of a box, and scrapes."""

import asyncio
import json
from collections import Counter
from itertools import count, cycle
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from bench.answers import MODEL, Json
from bench.boxes import Boxes

EVERY = 2.0  # seconds between events; an edit needs one to be noticed
DOWN_FOR = 1.5


def config(urls: dict[str, str]) -> Json:
    """The waits are short, so that a stalled box costs seconds."""
    return {
        "backends": {name: {"url": url} for name, url in urls.items()},
        "models": {MODEL: {"targets": [f"{name}/{MODEL}" for name in urls]}},
        "limits": {"stored_responses_mb": 2},  # so that it is soon reached
        "retry": {"backoff": 0.2, "deadline": 15},
        "timeouts": {"output": 4, "silence": 2},
    }


def usual(boxes: Boxes) -> dict[str, str]:
    return {"a": boxes.urls[0], "b": boxes.urls[1]}


async def scrape(http: aiohttp.ClientSession) -> Counter[str]:
    """Each metric, summed over its labels."""
    async with http.get("/metrics", headers={"Connection": "close"}, raise_for_status=True) as response:
        families = text_string_to_metric_families(await response.text())
    totals: Counter[str] = Counter()
    for sample in (sample for family in families for sample in family.samples):
        totals[sample.name] += int(sample.value)
    return totals


class Upheaval:
    def __init__(self, http: aiohttp.ClientSession, boxes: Boxes, file: Path) -> None:
        self.edits = self.misjudged_edits = 0
        self._http, self._boxes, self._file = http, boxes, file
        self._original, self._names, self._victims = file.read_text(), count(), cycle(range(len(boxes.urls)))
        self._events = cycle([self._add, self._break, self._restart, self._remove, self._misspell, self._swap])

    async def run(self, until: "asyncio.Future[None]") -> None:
        """Ends with the first config back in place, so that quiet moments can be compared."""
        while not until.done():
            await next(self._events)()
        await self._edit(self._original, is_valid=True)

    async def _edit(self, text: str, *, is_valid: bool) -> None:
        self._file.write_text(text)
        await asyncio.sleep(EVERY)
        self.edits += 1
        self.misjudged_edits += (await scrape(self._http))["failwise_config_ok"] != is_valid

    async def _use(self, urls: dict[str, str]) -> None:
        await self._edit(json.dumps(json.loads(self._original) | config(urls)), is_valid=True)

    def _newcomer(self) -> dict[str, str]:
        return {f"new{next(self._names)}": self._boxes.urls[2]}

    async def _add(self) -> None:
        await self._use(self._newcomer() | usual(self._boxes))

    async def _remove(self) -> None:
        await self._use(dict(reversed(usual(self._boxes).items())))

    async def _swap(self) -> None:
        await self._use({"b": self._boxes.urls[1]} | self._newcomer())

    async def _break(self) -> None:
        await self._edit(self._original[:40], is_valid=False)

    async def _misspell(self) -> None:
        await self._edit(self._original.replace('"retry"', '"retries"'), is_valid=False)

    async def _restart(self) -> None:
        await self._boxes.order("restart", next(self._victims), DOWN_FOR)
