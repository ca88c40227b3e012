"""Requests through a fleet in this process, on a clock that the test moves."""

import asyncio
import contextlib

import pytest

from app.config import Config
from app.fleet import backend as backend_module
from app.fleet.admission import Slot
from app.fleet.fleet import Fleet
from app.fleet.observations import EJECTED_FOR, MEMORY_LIMIT_LASTS
from app.recovery.runner import GaveUp
from app.scheduling.fair_queue import Claim
from tests.support.chat import QUESTION, chat_request, conversation, error
from tests.support.mocked import runner_for
from tests.support.process import eventually
from tests.support.simulator import Answer, Frozen, MemoryRefusal, Model, Reply, SlowPrefill, Stall

LARGE = conversation(4000)
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


class Bench:
    def __init__(self, boxes, **settings):
        self.now = 0
        backends = {name: {"url": box.url, **settings} for name, box in zip("ab", boxes, strict=False)}
        models = {"m": {"balance": "ordered"}}  # or an unmeasured box would be tried, as the machine's speed decides
        config = Config.model_validate({"backends": backends, "models": models, "retry": {"deadline": 0}})
        self.fleet = Fleet(config, clock=lambda: self.now)

    async def probe(self):
        await asyncio.gather(*(backend.check_health() for backend in self.fleet.backends.values()))

    async def ask(self, messages=QUESTION, conversation="", model="m"):
        """The backends that were asked, in order."""
        runner = await runner_for(self.fleet, chat_request(messages), model, conversation)
        await runner.whole_answer()
        return "".join(attempt.backend for attempt in runner.record.attempts)


@pytest.fixture
async def bench():
    made = []

    async def make(*boxes, **settings):
        made.append(Bench(boxes, **settings))
        await made[-1].probe()
        return made[-1]

    yield make
    for each in made:
        await each.fleet.aclose()


async def test_a_memory_limit_steers_larger_prompts_only_and_expires(box, bench):
    a, b = await box("omlx"), await box("omlx")
    a.fail(MemoryRefusal(), times=None, when=lambda request: request.tokens > 3000)
    fleet = await bench(a, b)
    assert [await fleet.ask(LARGE), await fleet.ask(conversation(5000)), await fleet.ask()] == ["ab", "b", "a"]
    fleet.now += MEMORY_LIMIT_LASTS
    assert await fleet.ask(LARGE) == "ab"


async def test_a_memory_limit_never_removes_the_last_target_and_falls_to_a_success(box, bench):
    a, b = await box("omlx"), await box("omlx")
    a.fail(MemoryRefusal())
    fleet = await bench(a, b)
    await fleet.ask(LARGE)
    b.fail(error(500, "Compute error."))
    assert [await fleet.ask(LARGE), await fleet.ask(LARGE)] == ["ba", "a"]


async def test_a_green_but_broken_box_is_set_aside_and_given_trials(box, bench):
    a, b = await box("llamacpp"), await box("llamacpp")
    a.fail(error(500, "Compute error."), times=None)
    fleet = await bench(a, b)
    assert [await fleet.ask() for _ in range(4)] == ["ab", "ab", "ab", "b"]
    fleet.now += EJECTED_FOR
    assert [await fleet.ask() for _ in range(2)] == ["ab", "b"]
    a.heal()
    fleet.now += EJECTED_FOR
    assert [await fleet.ask() for _ in range(2)] == ["a", "a"]


async def test_bad_requests_never_count_against_a_box(box, bench):
    a, b = await box("llamacpp"), await box("llamacpp")
    a.fail(error(500, "Failed to parse messages: Missing 'role' in message"), times=5)
    fleet = await bench(a, b)
    assert [await fleet.ask() for _ in range(6)] == ["ab"] * 5 + ["a"]


async def test_a_conversation_stays_where_its_cache_is(box, bench):
    a, b = await box("omlx"), await box("omlx")
    a.fail(error(503, "Scheduler waiting queue full"))
    fleet = await bench(a, b)
    assert [await fleet.ask(conversation=name) for name in "xxy"] == ["ab", "b", "a"]


@pytest.mark.parametrize(("engine", "asked"), [("llamacpp", "ab"), ("generic", None)])
async def test_a_box_that_falls_asleep_is_noticed_unless_it_may_only_be_busy(box, bench, monkeypatch, engine, asked):
    a, b = await box(engine), await box(engine)
    fleet = await bench(a, b)
    monkeypatch.setattr(backend_module, "PROBE_TIMEOUT", 0.1)
    fleet.fleet.backends["a"].connect_timeout = 0.1
    a.fail(Frozen())
    asking = asyncio.create_task(fleet.ask())
    await eventually(lambda: a.requests)
    a.freeze()
    for _ in range(3):
        await fleet.fleet.backends["a"].check_health()
    done, _ = await asyncio.wait([asking], timeout=5 if asked else 0.2)
    assert (asking.result() if done else None) == asked
    asking.cancel()


async def test_a_box_deep_in_a_prefill_is_left_alone(box, bench):
    a, b = await box("llamacpp"), await box("llamacpp")
    fleet = await bench(a, b)
    a.fail(SlowPrefill(0.5))
    asking = asyncio.create_task(fleet.ask())
    for _ in range(5):
        await fleet.probe()
    assert await asking == "a"


@pytest.mark.parametrize("engine", ["omlx", "llamacpp-router"])
@pytest.mark.parametrize("state", ["idle", "not allowed", "in use"])
async def test_an_idle_model_is_unloaded_to_make_room(box, bench, engine, state):
    a = await box(engine, {"m": Model(), "big": Model()})
    a.fail(MemoryRefusal(), times=None, when=lambda request: request.model == "m" and a.models["big"].loaded)
    fleet = await bench(a, evict_idle=state != "not allowed")
    if state == "in use":  # by someone who goes past the proxy
        a.active = a.models["big"].active = 1
    if state == "idle":
        assert await fleet.ask() == "aa"
    else:
        with pytest.raises(GaveUp):
            await fleet.ask()
    assert a.models["big"].loaded == (state != "idle")


async def test_a_pinned_model_or_a_box_that_will_not_tell_its_use_keeps_its_models(box, bench):
    a = await box("omlx", {"m": Model(), "big": Model(pinned=True)})
    backend = (await bench(a, evict_idle=True)).fleet.backends["a"]
    assert not await backend.evict_idle(lambda: {"m"})
    a.models["big"].pinned = False
    a.overrides["/api/status"] = Reply(500)
    assert not await backend.evict_idle(lambda: {"m"})


@pytest.mark.parametrize("engine", ["omlx", "llamacpp-router", "ollama"])
async def test_probes_load_nothing_and_follow_changes(box, bench, engine):
    a = await box(engine, {"m": Model(loaded=False), "old": Model(4096)})
    fleet = await bench(a)
    a.models = {"m": a.models["m"], "new": Model(2048)}
    await fleet.probe()
    assert fleet.fleet.routes().names() == ["m", "new"]
    assert (fleet.fleet.backends["a"].window("new"), a.models["m"].loaded) == (2048, False)


async def test_a_box_that_was_off_at_the_start_is_recognised_before_it_is_used(box, bench):
    a = await box("ollama", {"m": 1024})
    fleet = await bench(a)
    await a.stop()
    await fleet.probe()
    a.models["m"] = Model(512)
    await a.start()
    with pytest.raises(GaveUp) as failed:
        await fleet.ask(conversation(800))
    assert (failed.value.verdict.window, a.requests) == (512, [])


async def test_a_request_leaves_the_queue_of_a_box_that_hangs_for_one_that_has_come_free(box, bench):
    a, b = await box("omlx"), await box("omlx")
    a.fail(Frozen())
    b.fail(SlowPrefill(0.2))
    fleet = await bench(a, b, max_concurrency=1)
    stuck, *others = (asyncio.create_task(fleet.ask()) for _ in range(5))
    assert await asyncio.wait_for(asyncio.gather(*others), 20) == ["b"] * 4
    stuck.cancel()


async def test_one_oversized_prompt_does_not_make_small_ones_take_turns(box, bench):
    a = await box("omlx")
    a.fail(Frozen())
    fleet = await bench(a)
    slow = asyncio.create_task(fleet.ask())
    await eventually(lambda: a.requests)
    a.fail(MemoryRefusal())
    with pytest.raises(GaveUp):
        await fleet.ask(LARGE)
    assert fleet.fleet.backends["a"].queue.budget is None
    slow.cancel()


async def test_a_window_that_another_client_loaded_ollama_with_is_not_trusted(box, bench):
    a = await box("ollama", {"m": Model(8192)})
    fleet = await bench(a)
    a.models["m"] = Model(512)  # as our own request would reload it
    with pytest.raises(GaveUp):
        await fleet.ask(conversation(1400))
    assert not a.requests


@pytest.mark.parametrize("messages", [QUESTION, [*LARGE[:-1], {"role": "user", "content": [IMAGE]}]])
async def test_a_tiny_prompt_or_one_with_an_image_teaches_no_size(box, bench, messages):
    a, b = await box("omlx", {"m": Model(sees=True)}), await box("omlx", {"m": Model(sees=True)})
    a.fail(MemoryRefusal())
    fleet = await bench(a, b)
    assert [await fleet.ask(messages), await fleet.ask(LARGE)] == ["ab", "a"]
    assert fleet.fleet.backends["b"].stats["m"].token_ratio == 1


async def test_a_batch_with_one_opening_spreads_over_the_boxes(box, bench):
    a, b = await box("omlx"), await box("omlx")
    fleet = await bench(a, b, max_concurrency=1)
    await fleet.ask(LARGE, "x")
    assert sorted(await asyncio.gather(fleet.ask(LARGE, "x"), fleet.ask(LARGE, "x"))) == ["a", "b"]


async def test_a_request_keeps_its_turn_while_ollama_loads_its_model(box, bench):
    def answer(request):
        loads_before.append(sum(probe.path == "/api/generate" for probe in a.probes))
        return Answer()

    a, loads_before = await box("ollama", answer=answer), []
    fleet = await bench(a, max_concurrency=1)
    assert await asyncio.gather(*(fleet.ask() for _ in range(3))) == ["a"] * 3
    assert loads_before == [1, 2, 3]


@pytest.mark.parametrize("spare", range(0, 400, 50))
async def test_a_request_waits_for_one_of_two_boxes_that_both_take_turns(box, bench, spare):
    fleet, held = await bench(await box("omlx"), await box("omlx")), []
    for backend in fleet.fleet.backends.values():
        backend.queue.limit_tokens(1000 + spare)
        held.append(Slot(backend.queue, Claim(model="m", tokens=1000, arrived=-1)))
        backend.queue.enter(held[-1])
    asking = asyncio.create_task(fleet.ask())
    await asyncio.sleep(0)
    for slot in held:
        slot.queue.leave(slot)
    assert len(await asking) == 1


async def test_a_request_that_omlx_dropped_with_its_model_moves_on(box, bench):
    a, b = await box("omlx"), await box("omlx")
    a.fail(Stall(3, keepalives=True))
    fleet = await bench(a, b)
    asking = asyncio.create_task(fleet.ask())
    await eventually(lambda: a.requests)
    a.models["m"].loaded, a.overrides["/api/status"] = False, Reply(200, {"active_requests": 0})
    for _ in range(2):
        assert not asking.done()
        await fleet.probe()
        fleet.now += backend_module.ABANDONED_AFTER
    assert await asking == "ab"


async def test_a_slow_name_lookup_is_no_slow_connection_and_is_not_made_again(box, monkeypatch):
    async def slowly(self, host, port=0, family=0):
        lookups.append(host)
        await asyncio.sleep(0.4)
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": 2, "proto": 0, "flags": 0}]

    a, lookups = await box("omlx"), []
    monkeypatch.setattr("aiohttp.resolver.DefaultResolver.resolve", slowly)
    settings = {"backends": {"a": f"studio.local:{a.port}"}, "timeouts": {"connect": 0.1}}
    async with contextlib.aclosing(Fleet(Config.model_validate(settings))) as fleet:
        await fleet.backends["a"].probe()
        assert (fleet.backends["a"].up, lookups) == (True, ["studio.local"])
        await a.stop()
        await fleet.backends["a"].probe()
        await fleet.backends["a"].probe()
        assert len(lookups) > 1, "a box that is not reached may have a new address"
