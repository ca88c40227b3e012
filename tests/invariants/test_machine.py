"""The promises hold over any order of requests, faults, edits, slow reads and hang-ups.

To search further: INVARIANT_EXAMPLES=3000 pytest tests/invariants
"""

import math
import os
import sys

from hypothesis import note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.invariants import promises
from tests.invariants.client import IMAGES, TURNS, Client, history
from tests.invariants.dialects import DIALECTS
from tests.invariants.faults import FAULTS
from tests.invariants.layout import BOXES, CLIENT_KEYS, EDITABLE, ROUTES, Layout
from tests.invariants.world import World

EXAMPLES = int(os.environ.get("INVARIANT_EXAMPLES", 150))


def one_of(*values):
    return st.sampled_from(values)


ASKS = st.lists(
    st.fixed_dictionaries(
        {
            "model": one_of(*ROUTES),
            "size": one_of("small", *TURNS),
            "topic": one_of("cats", "dogs"),  # a history that comes again meets what was remembered of it
            "dialect": one_of("chat", *DIALECTS),
            "key": one_of(*CLIENT_KEYS.values()),
            "has_tools": st.booleans(),
            "image": one_of(None, None, *IMAGES),  # in chat alone, where a part goes on as it came
            "streams": one_of(True, True, False),
            "pauses_after": one_of(None, None, 2),
        }
    ),
    min_size=1,
    max_size=3,
)
BOX = one_of("a", *BOXES)
FAILURE = st.fixed_dictionaries(
    {"box": BOX, "fault": one_of(*FAULTS), "times": one_of(1, 2, math.inf), "after": one_of(0, 3, 8)}
)
CLIENT = one_of(0, 1, 2, -1)
while_serving = precondition(lambda self: self.world.under_way)


class Proxy(RuleBasedStateMachine):
    world = None

    @initialize(
        backends=one_of("a", "ab", "abc", "ac"),
        max_concurrency=one_of(None, 1, 2),
        failures=st.lists(FAILURE, max_size=2),
        asks=ASKS,
    )
    def start(self, backends, max_concurrency, failures, asks):
        """A run is short, so it starts in the middle of things."""
        self.world = World(Layout(backends, max_concurrency))
        for failure in failures:
            self.box_fails(failure)
        self.requests_arrive(asks)

    @rule(asks=ASKS)
    def requests_arrive(self, asks):
        for ask in asks:
            fields = {name: value for name, value in ask.items() if name not in ("size", "topic", "image")}
            messages = history(ask["size"], ask["topic"], ask["image"] if ask["dialect"] == "chat" else None)
            self.world.arrive(Client(messages=messages, **fields))

    @rule(model=one_of(*ROUTES), images=st.permutations(list(IMAGES)))
    def two_keys_show_an_image_one_after_the_other(self, model, images):
        """The first has had its answer, so what it taught is remembered.

        The other rules would seldom add up to that.
        """
        for key, image in zip(CLIENT_KEYS.values(), images, strict=True):
            plain = {"dialect": "chat", "streams": False, "has_tools": False, "pauses_after": None}
            self.world.arrive(Client(model=model, messages=history("small", "", image), key=key, **plain))
            self.world.loop.advance(10)

    @while_serving
    @rule(box=BOX, deltas=one_of(1, 2, 4, 9))
    def box_emits(self, box, deltas):
        self.world.boxes[box].emit(deltas)

    @rule(failure=FAILURE)
    def box_fails(self, failure):
        self.world.fail(failure["box"], FAULTS[failure["fault"]], failure["times"], failure["after"])

    @while_serving
    @rule(box=BOX)
    def box_stays_off(self, box):
        """For long enough that the probes give it up. The other rules would seldom add up to that."""
        self.world.fail(box, FAULTS["off"], math.inf, 0)
        self.world.loop.advance(20)

    @precondition(lambda self: any(box.fault for box in self.world.boxes.values()))
    @rule(box=BOX)
    def box_recovers(self, box):
        self.world.boxes[box].recover()

    @rule(backend=one_of(*EDITABLE))
    def backend_is_added_or_removed(self, backend):
        if backend in self.world.layout.backends:
            self.world.remove(backend)
        else:
            self.world.layout.backends.add(backend)
        self.world.apply_edit()

    @rule()
    def keys_are_changed(self):
        self.world.layout.change_keys()
        self.world.apply_edit()

    @while_serving
    @rule(client=CLIENT)
    def client_stops_or_starts_reading(self, client):
        reading = self._client(client).reading
        if reading.is_set():
            reading.clear()
        else:
            reading.set()

    @while_serving
    @rule(client=CLIENT)
    def client_hangs_up(self, client):
        self._client(client).hang_up()

    @rule(seconds=one_of(1, 3, 10, 25))
    def time_passes(self, seconds):
        self.world.loop.advance(seconds)

    def _client(self, index):
        return self.world.under_way[index % len(self.world.under_way)]

    @invariant()
    def promises_hold(self):
        self.world.loop.advance()
        for check in promises.ALWAYS:
            check(self.world)

    def teardown(self):
        if self.world is None:
            return
        try:
            if sys.exception() is None:  # a second failure would hide the first
                self.world.drain()
                for check in promises.AT_THE_END:
                    check(self.world)
        finally:
            note(self.world.log.getvalue())
            self.world.close()


TestProxy = Proxy.TestCase
TestProxy.settings = settings(
    derandomize=True, max_examples=EXAMPLES, stateful_step_count=20, report_multiple_bugs=False
)
