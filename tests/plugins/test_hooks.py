import asyncio
import sys

import pytest

from app.core.logs import TextLines


def hooks(*callbacks):
    return lambda ctx: [ctx.register_hook("post_llm_call", callback) for callback in callbacks]


async def test_each_callback_has_its_own_copy(host):
    seen, fields = [], {"messages": [{"content": "a"}]}

    def plain(messages):
        seen.append(messages[0].pop("content"))

    async def awaited(messages):
        plain(messages)

    plugins = await host.load(hooks(plain, awaited))
    plugins.after_answer(fields, None, 1)
    await plugins.aclose()
    assert (seen, fields) == (["a", "a"], {"messages": [{"content": "a"}]})


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt, asyncio.CancelledError, StopIteration])
async def test_what_a_callback_raises_is_counted_and_not_quoted(host, caplog, error):
    def plain(text):
        raise error(text)

    async def awaited(text):
        plain(text)

    plugins = await host.load(hooks(plain, awaited))
    plugins.after_answer({"text": "private"}, None, 1)
    await plugins.aclose()
    log = "\n".join(map(TextLines().format, caplog.records))
    assert host.errors == [("p0", "hook")] * 2
    assert "test_hooks.py" in log
    assert "private" not in log


async def test_an_exit_in_a_background_task_does_not_end_the_loop(host):
    seen = []

    async def callback():
        asyncio.get_running_loop().call_soon(sys.exit)
        await asyncio.sleep(0.01)
        seen.append("alive")

    plugins = await host.load(hooks(callback))
    plugins.after_answer({}, None, 1)
    await plugins.aclose()
    assert seen == ["alive"]


@pytest.mark.parametrize("limit", [{"backlog_calls": 3}, {"backlog_bytes": 30}])
@pytest.mark.parametrize("plain", [True, False])
async def test_a_stuck_callback_fills_only_its_own_backlog(host, gate, limit, plain):
    seen, late = [], []

    def stuck(n):
        gate.wait()
        late.append(n)

    async def blocks(n):
        stuck(n)

    plugins = await host.load(hooks(stuck if plain else blocks, lambda n: seen.append(n)), limits=limit)
    for n in range(5):
        plugins.after_answer({"n": n}, None, 10)
        await host.until(lambda n=n: n in seen)
    assert host.errors == [("p0", "hook_dropped")] * 2
    gate.set()
    await plugins.aclose()
    assert sorted(late) == [0, 1, 2]


async def test_a_coroutine_that_hangs_is_cancelled_and_frees_its_turn(host):
    started = []

    async def callback():
        started.append(1)
        await asyncio.Event().wait()

    plugins = await host.load(hooks(callback), limits={"hook_seconds": 0.05, "hook_calls": 1})
    for _ in range(2):
        plugins.after_answer({}, None, 1)
    await plugins.aclose()
    assert (started, host.errors) == ([1, 1], [("p0", "hook_timeout")] * 2)


async def test_the_stop_gives_up_on_a_hook_that_hangs(host, gate):
    plugins = await host.load(hooks(gate.wait), limits={"drain_seconds": 0.05, "hook_calls": 1})
    for _ in range(2):
        plugins.after_answer({}, None, 1)
    await plugins.aclose()
    assert sorted(kind for _, kind in host.errors) == ["hook_dropped", "hook_timeout"]


async def test_a_task_runs_on_the_services_loop_with_its_requests_route_even_at_the_stop(host):
    answers = []

    def register(ctx):
        async def awaited(text):
            await asyncio.sleep(0.02)
            answers.append(await ctx.run_auxiliary_task(text, [{"role": "user", "content": text}]))

        ctx.register_auxiliary_task("x")
        ctx.register_auxiliary_task("y")
        hooks(awaited, lambda text: asyncio.run(awaited(text)))(ctx)

    plugins = await host.load(register)
    for text in "xy":
        plugins.after_answer({"text": text}, f"route {text}", 1)
    await plugins.aclose()
    assert sorted(answers) == ["about x", "about x", "about y", "about y"]
    assert set(host.asked) == {(text, f"route {text}", asyncio.get_running_loop()) for text in "xy"}
