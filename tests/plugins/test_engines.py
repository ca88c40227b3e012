import asyncio
import copy
import itertools
import threading

import pytest

from app.config import Config
from engines.context.contract import Job
from tests.support.chat import QUESTION, conversation

HISTORY = conversation(3000)
HOUR = 3600


async def summary(key, messages):
    return "A summary."


JOB = Job(1000, 1.0, summary, task_room=8000)


class Engine:
    name = "mine"

    def __init__(self, work=lambda messages: QUESTION):
        self.lock, self.work, self.who = threading.Lock(), work, "template"
        self.numbers, self.started, self.stopped = itertools.count(1), [], []

    def clone_for_agent(self):
        clone = copy.copy(self)
        clone.who = next(self.numbers)
        return clone

    def compress(self, messages, job):
        self.started.append(self.who)
        return self.work(messages)

    def shutdown(self):
        self.stopped.append(self.who)


async def load(host, engine, **limits):
    return await host.load(lambda ctx: ctx.register_context_engine(engine), compression="mine", limits=limits)


async def served_by(plugins, conversation):
    name, messages = await plugins.compress(conversation, HISTORY, JOB)
    assert JOB.count(messages) <= JOB.budget
    assert messages[-1]["content"].endswith(QUESTION[0]["content"])
    return name


async def test_a_template_with_a_lock_works_through_its_own_clone_method(host):
    plugins = await load(host, engine := Engine())
    assert plugins.engine_name("unseen") == "mine"
    assert [await served_by(plugins, each) for each in "xyx"] == ["mine"] * 3
    await plugins.aclose()
    assert await served_by(plugins, "late") == "summarize"
    assert (engine.started, sorted(engine.stopped), host.errors) == ([1, 2, 1], [1, 2], [])


async def test_the_default_clone_is_a_deep_copy_and_tasks_run_at_home(host):
    class Counting:
        name = "mine"

        def __init__(self):
            self.answers = []

        async def compress(self, messages, job):
            messages[0].clear()
            self.answers.append(await job.run_task("compression", QUESTION))
            return [{"role": "user", "content": "".join(self.answers)}]

    async def run_task(key, messages):
        return "a" if threading.current_thread() is threading.main_thread() else "elsewhere"

    plugins = await load(host, template := Counting())
    results = [await plugins.compress(each, HISTORY, Job(1000, 1.0, run_task)) for each in "xxy"]
    assert [messages[0]["content"] for _, messages in results] == ["a", "aa", "a"]
    assert template.answers == []
    assert conversation(3000) == HISTORY


@pytest.mark.parametrize("clone", [lambda self: self, lambda self: None, copy.deepcopy])
async def test_a_bad_clone_gives_way(host, clone):
    engine = Engine()
    engine.clone_for_agent = lambda: clone(engine)
    plugins = await load(host, engine)
    assert [await served_by(plugins, "x"), await served_by(plugins, "x"), plugins.engine_name("x")] == ["summarize"] * 3
    await plugins.aclose()
    assert (engine.started, engine.stopped, host.errors) == ([], [], [("p0", "clone")])


async def test_two_conversations_never_share_a_clone(host):
    engine = Engine()
    only = engine.clone_for_agent()
    engine.clone_for_agent = lambda: only
    plugins = await load(host, engine)
    assert [await served_by(plugins, each) for each in "xy"] == ["mine", "summarize"]
    await plugins.aclose()
    assert engine.stopped == [1]


async def test_a_clone_that_comes_too_late_is_still_shut_down(host, gate):
    engine = Engine()
    engine.clone_for_agent = lambda: gate.wait() and Engine.clone_for_agent(engine)
    plugins = await load(host, engine, clone_seconds=0.02)
    assert await served_by(plugins, "x") == "summarize"
    gate.set()
    await plugins.aclose()
    assert (engine.started, engine.stopped) == ([], [1])


@pytest.mark.parametrize(
    "work",
    [
        lambda messages: 1 / 0,
        lambda messages: None,
        lambda messages: messages,
        lambda messages: QUESTION * 2,
        lambda messages: [{**QUESTION[0], "x": object()}],
        lambda messages: [{**QUESTION[0], "x": float("nan")}],
    ],
    ids=["raises", "none", "too-big", "disorder", "object", "nan"],
)
async def test_a_bad_result_gives_way_for_that_conversation(host, work):
    plugins = await load(host, engine := Engine(work))
    assert await served_by(plugins, "x") == "summarize"
    assert (plugins.engine_name("x"), plugins.engine_name("y")) == ("summarize", "mine")
    await plugins.aclose()
    assert (engine.stopped, host.errors) == ([1], [("p0", "compress")])


async def test_an_engine_that_hangs_gives_way_and_is_not_shut_down_in_use(host, gate):
    engine = Engine(lambda messages: gate.wait())
    plugins = await load(host, engine, compress_timeouts=0.0003, shutdown_seconds=0.05)
    assert await served_by(plugins, "x") == "summarize"
    await plugins.aclose()
    assert (engine.stopped, host.errors) == ([], [("p0", "compress"), ("p0", "shutdown")])


async def test_an_idle_clone_is_shut_down_once_with_no_further_request(host):
    plugins = await load(host, engine := Engine())
    for each in ("live", "idle"):
        await served_by(plugins, each)
    host.now = HOUR - 1
    plugins.touch("live")
    host.now = HOUR
    await host.until(lambda: engine.stopped)
    await served_by(plugins, "live")
    await served_by(plugins, "idle")
    assert (engine.started, engine.stopped) == ([1, 2, 1, 3], [2])
    await plugins.aclose()
    assert sorted(engine.stopped) == [1, 2, 3]


@pytest.mark.parametrize("client_leaves", [False, True])
@pytest.mark.parametrize("pressure", ["idle", "crowded", "reload"])
async def test_a_clone_in_use_is_not_shut_down(host, gate, pressure, client_leaves):
    engine = Engine(lambda messages: gate.wait() and QUESTION)
    plugins = await load(host, engine, conversations=1)
    requests = [asyncio.create_task(served_by(plugins, "x"))]
    await host.until(lambda: engine.started)
    if client_leaves:
        requests.pop().cancel()
    if pressure == "idle":
        host.now = 2 * HOUR
    elif pressure == "crowded":
        requests.append(asyncio.create_task(served_by(plugins, "y")))
    else:
        plugins.reconfigure(Config(compression="trim"))
    await asyncio.sleep(0.05)
    assert engine.stopped == []
    gate.set()
    assert set(await asyncio.gather(*requests)) <= {"mine"}
    host.now += HOUR if pressure == "idle" else 0
    await host.until(lambda: 1 in engine.stopped)
    await plugins.aclose()
    assert (sorted(engine.stopped), host.errors) == (engine.started, [])


@pytest.mark.parametrize("client_leaves", [False, True])
async def test_a_clone_runs_one_compress_at_a_time(host, gate, client_leaves):
    plugins = await load(host, engine := Engine(lambda messages: gate.wait() and QUESTION))
    first, second = (asyncio.create_task(served_by(plugins, "x")) for _ in range(2))
    await host.until(lambda: engine.started)
    if client_leaves:
        first.cancel()
    await asyncio.sleep(0.05)
    assert engine.started == [1]
    gate.set()
    assert (await second, engine.started) == ("mine", [1, 1])


async def test_the_longest_idle_of_over_a_thousand_goes(host):
    plugins = await load(host, engine := Engine())
    for each in (*range(1000), 0, 1000):
        await plugins.compress(str(each), QUESTION, JOB)
    await host.until(lambda: engine.stopped)
    assert engine.stopped == [2]
    await plugins.aclose()
    assert sorted(engine.stopped) == list(range(1, 1002))


async def test_a_shutdown_that_raises_is_counted(host):
    engine = Engine()
    engine.shutdown = lambda: 1 / 0
    plugins = await load(host, engine)
    await served_by(plugins, "x")
    await plugins.aclose()
    assert host.errors == [("p0", "shutdown")]
