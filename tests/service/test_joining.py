"""A retry joins its first try."""

import asyncio
import sys

import pytest

from tests.support.chat import answer
from tests.support.process import ROOT, eventually
from tests.support.simulator import Frozen, SlowPrefill

QUICK = """
import functools, runpy, app.server.uvicorn
from app.api.detached import DetachPolicy
app.server.uvicorn.create_app = functools.partial(app.server.uvicorn.create_app, detach_policy=DetachPolicy({}, {}))
runpy.run_module("app", run_name="__main__")
"""
OTHER_KEY = {"Authorization": "Bearer second-key"}


@pytest.fixture
def lab(box, serve):
    async def start(least_wait=0.1, grace=60, **config):
        a = await box("llamacpp")
        command, env = [sys.executable, "-c", QUICK.format(least_wait, grace)], {"PYTHONPATH": str(ROOT)}
        return a, await serve(a, command=command, env=env, api_keys=["first-key", "second-key"], **config)

    return start


async def time_out(a, proxy, **fields):
    asking = asyncio.create_task(proxy.chat(**fields))
    await eventually(lambda: a.requests)
    await asyncio.sleep(0.3)
    assert asking.cancel()
    await asyncio.wait([asking])
    await asyncio.sleep(0.1)


async def counted(proxy, count, **labels):
    async def agrees():
        return await proxy.metric("requests_total", **labels) == count

    await eventually(agrees)


@pytest.mark.parametrize("pause", [0, 1.3], ids=["under way", "finished"])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_retry_gets_the_whole_answer_after_two_hang_ups(lab, stream, pause):
    a, proxy = await lab(stream={"heartbeat": 0.1})
    a.fail(SlowPrefill(1.8))
    for _ in range(2):
        await time_out(a, proxy, **({"stream": True} if stream else {}))
    await asyncio.sleep(pause)
    text, headers = await answer(proxy, stream)
    assert (len(a.requests), headers["x-failwise-backend"], headers["x-failwise-attempts"]) == (1, "a", "1")
    await counted(proxy, 1, outcome="ok")
    assert await proxy.metric("requests_total") == 1
    assert text == (await answer(proxy, stream))[0]


@pytest.mark.parametrize("settings", [{"least_wait": 60}, {"grace": 0.2}], ids=["early hang-up", "nobody joins"])
async def test_work_that_is_not_wanted_ends(lab, settings):
    a, proxy = await lab(**settings)
    a.fail(Frozen())
    await time_out(a, proxy)
    await counted(proxy, 1, outcome="cancelled")
    await answer(proxy, False)
    assert len(a.requests) == 2


@pytest.mark.parametrize("change", [{"seed": 1}, {"headers": {"x-failwise-guards": "off"}}])
async def test_only_its_own_key_ends_it(lab, change):
    a, proxy = await lab()
    a.fail(Frozen())
    await time_out(a, proxy)
    await answer(proxy, False, headers=OTHER_KEY)
    assert (len(a.requests), await proxy.metric("requests_total", outcome="cancelled")) == (2, 0)
    await answer(proxy, False, **change)
    assert (len(a.requests), await proxy.metric("requests_total", outcome="cancelled")) == (3, 1)


async def test_a_stop_ends_it(lab):
    a, proxy = await lab()
    a.fail(Frozen())
    await time_out(a, proxy)
    assert "cancelled" not in proxy.log
    proxy.process.terminate()
    await eventually(lambda: "cancelled" in proxy.log)
    assert "Traceback" not in proxy.log


async def test_work_that_is_kept_does_not_hold_its_keys_only_place(box, serve):
    a, b = await box("llamacpp"), await box("llamacpp", {"other": 8192})
    command, env = [sys.executable, "-c", QUICK.format(0.1, 600)], {"PYTHONPATH": str(ROOT)}
    proxy = await serve(a, b, command=command, env=env, api_keys={"ann": {"key": "anns-key", "max_concurrency": 1}})
    a.fail(Frozen())
    await time_out(a, proxy)
    assert (await asyncio.wait_for(proxy.chat(model="other"), 20)).status_code == 200
