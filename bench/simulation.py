"""Seeded traffic through the real scheduler, queues and learning, on a virtual clock.

- A box runs one request at a time and holds one model. Its true speeds are hidden from the scheduler.
- One key sends a batch all at once. The others send steadily, before, during and after it.
- A request stays in the queue that it first joins, none is refused, and no prompt is cached.
- A request starves if it is never answered, or if it stays first among its key's requests on a box for longer than a
  turn of every key. A turn is the longest request that the box ran, and the time that a loaded model may go first.
"""

import asyncio
import heapq
import itertools
import random
from dataclasses import dataclass, field

from app.core.context import Target
from app.fleet.admission import AdmissionQueue, Slot
from app.fleet.target_stats import StatsByModel
from app.scheduling.candidate import Candidate
from app.scheduling.fair_queue import Claim
from app.scheduling.ranking import Workload, ranked
from app.scheduling.speeds import Timing

BATCH, PEOPLE = "batch", ("ann", "bob", "cem")
BATCH_SHARE = 0.5
MODELS = {"common": 0.8, "other": 0.17, "rare": 0.03}  # shares of the requests
PROMPTS = {200: 0.5, 1500: 0.4, 6000: 0.1}
GAP = 30  # seconds between people's requests, for each box
# The promise, written out here so that a change to the queue cannot move the check with it.
PASSING_SECONDS, PASSING_LOADS = 30, 3


@dataclass(slots=True)
class Clock:
    now: float = 0

    def __call__(self) -> float:
        return self.now


@dataclass(slots=True)
class Request:
    key: str
    model: str
    prompt: int
    output: int
    arrived: float
    began: float | None = None
    ended: float | None = None


@dataclass
class Box:
    name: str
    clock: Clock
    prefill: float
    decode: float
    load: float
    loaded: str
    requests: list[Request] = field(default_factory=list)  # in order of arrival

    def __post_init__(self) -> None:
        self.stats = StatsByModel(self.name, self.clock)
        self.queue = AdmissionQueue(1, self.clock, self)

    def is_loaded(self, model: str) -> bool:
        return model == self.loaded

    def asking_for(self, model: str) -> None:
        self.loaded = model

    def longest_load(self) -> float:
        return max((stats.speeds.load or 0 for stats in self.stats.values()), default=0)

    def candidate(self, request: Request) -> Candidate:
        return Candidate(
            target=Target(self.name, request.model),
            route=request.model,
            load=self.queue.load,
            full=not self.queue.has_room(request.model, request.prompt),
            speeds=self.stats[request.model].speeds,
            is_loaded=self.is_loaded(request.model),
            ahead=self.queue.work_ahead(request.key),
        )

    def timing(self, request: Request, slot: Slot) -> Timing:
        first = self.load * slot.needs_load + request.prompt / self.prefill
        seconds = first + request.output / self.decode
        return Timing(
            uncached=request.prompt,
            output=request.output,
            seconds=seconds,
            first_output=first,
            was_loaded=not slot.needs_load,
            beside=slot.beside,
        )

    def turns_waited(self) -> list[float]:
        """For each request, its time as its key's first, over a turn of every key. More than 1 is starvation."""
        longest = max((each.ended - each.began for each in self.requests if each.ended), default=0)
        limit = (len(PEOPLE) + 1) * (longest + max(PASSING_SECONDS, PASSING_LOADS * self.load))
        shares, latest = [], {}
        for each in self.requests:
            if each.ended is None:
                shares.append(float("inf"))
                continue
            shares.append(max(0, each.began - max(each.arrived, latest.get(each.key, 0))) / limit)
            latest[each.key] = max(each.ended, latest.get(each.key, 0))
        return shares


def make_boxes(count: int, draw: random.Random, clock: Clock) -> list[Box]:
    """The fastest may be eight times as fast as the slowest."""
    paces = [2 ** draw.uniform(-1.5, 1.5) for _ in range(count)]
    return [
        Box(f"box{n}", clock, 600 * pace, 40 * pace * draw.uniform(0.8, 1.2), draw.uniform(4, 12), _pick(MODELS, draw))
        for n, pace in enumerate(paces)
    ]


def make_requests(count: int, boxes: int, draw: random.Random) -> list[Request]:
    in_batch = round(count * BATCH_SHARE)
    times = list(itertools.accumulate(draw.expovariate(boxes / GAP) for _ in range(count - in_batch)))
    senders = [(draw.choice(PEOPLE), _pick(MODELS, draw), at) for at in times]
    senders += [(BATCH, "common", times[len(times) // 5])] * in_batch
    senders.sort(key=lambda each: each[2])
    return [Request(key, model, _pick(PROMPTS, draw), draw.randint(20, 400), at) for key, model, at in senders]


def _pick(shares: dict, draw: random.Random):
    return draw.choices(list(shares), list(shares.values()))[0]


def decide(boxes: list[Box], request: Request, by_speed: bool) -> Candidate:
    work = Workload(lambda _: request.prompt, request.prompt, None, lambda _: False)
    return ranked([box.candidate(request) for box in boxes], work, by_speed)[0]


class Simulation:
    def __init__(self, boxes: int, requests: int, by_speed: bool, seed: int) -> None:
        draw, self.clock, self.by_speed = random.Random(seed), Clock(), by_speed
        self.boxes = make_boxes(boxes, draw, self.clock)
        self.requests = make_requests(requests, boxes, draw)
        self._by_name = {box.name: box for box in self.boxes}
        self._placed: dict[Slot, tuple[Request, Candidate]] = {}
        self._endings: list[tuple[float, str, Slot]] = []

    async def run(self) -> "Simulation":
        for request in self.requests:
            await self._advance(request.arrived)
            self.clock.now = request.arrived
            self._arrive(request)
        await self._advance(float("inf"))
        return self

    def turns_waited(self) -> list[float]:
        return [share for box in self.boxes for share in box.turns_waited()]

    def starved(self) -> int:
        return sum(share > 1 for share in self.turns_waited())

    def _arrive(self, request: Request) -> None:
        chosen = decide(self.boxes, request, self.by_speed)
        box, seconds = self._by_name[chosen.target.backend], chosen.estimate.load + chosen.estimate.seconds
        slot = Slot(
            box.queue,
            Claim(
                model=request.model, tokens=request.prompt, arrived=request.arrived, seconds=seconds, key=request.key
            ),
        )
        self._placed[slot] = request, chosen
        box.requests.append(request)
        box.queue.enter(slot)
        self._start_admitted(box)

    def _start_admitted(self, box: Box) -> None:
        for slot in box.queue.running:
            request, _ = self._placed[slot]
            if request.began is None:
                request.began = self.clock.now
                heapq.heappush(self._endings, (self.clock.now + box.timing(request, slot).seconds, box.name, slot))

    async def _advance(self, until: float) -> None:
        while self._endings and self._endings[0][0] <= until:
            self.clock.now, name, slot = heapq.heappop(self._endings)
            box, (request, chosen) = self._by_name[name], self._placed.pop(slot)
            request.ended = self.clock.now
            box.stats[request.model].note_timing(chosen.estimate.speeds, box.timing(request, slot), 0)
            box.queue.leave(slot)
            await asyncio.sleep(0)  # the queue admits the next one on the loop's next pass
            self._start_admitted(box)
