"""Discovery, the model routes, and the two health routes."""

import openai
import pytest

from tests.support.chat import text_of
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import TEXT, Model


async def windows(proxy):
    return {model.id: model.max_model_len async for model in proxy.client.models.list()}


async def test_every_engines_models_and_windows_are_listed(box, serve):
    proxy = await serve(
        await box("omlx", {"org/big": 131_072, "shared": 4096}, key="key"),
        await box("llamacpp", {"shared": 16_384}, key="key"),
        await box("llamacpp-router", {"routed": Model(2048)}),
        await box("ollama", {"small:8b": Model(1024)}),
        await box("generic", {"plain": 32_768}),
        models={"coder": {"targets": ["a/shared", "b/any-name"]}},
    )
    assert await windows(proxy) == {
        "org/big": 131_072,
        "shared": 16_384,
        "routed": 2048,
        "small:8b": 1024,
        "plain": 32_768,
        "coder": 16_384,
    }
    assert (await proxy.client.models.retrieve("org/big")).max_model_len == 131_072
    with pytest.raises(openai.NotFoundError):
        await proxy.client.models.retrieve("absent")


async def test_discovery_loads_nothing(box, serve):
    boxes = [await box(engine, {engine: Model(loaded=False)}) for engine in ("omlx", "llamacpp-router", "ollama")]
    assert (await windows(await serve(*boxes))).keys() == {"omlx", "llamacpp-router", "ollama"}
    assert not any(model.loaded for each in boxes for model in each.models.values())


async def test_without_discover_a_backend_serves_only_the_routes_that_name_it(box, serve):
    a, cloud = await box(), await box(models={"m": 8192, "costly": 8192})
    proxy = await serve(a, backends={"cloud": backend(cloud, discover=False)}, models={"r": {"targets": ["cloud/m"]}})
    assert (await windows(proxy)).keys() == {"m", "r"}
    assert (await proxy.chat(model="costly")).status_code == 404
    await a.stop()
    assert (await proxy.chat(model="m")).status_code == 502
    assert cloud.requests == []
    assert text_of(await proxy.chat(model="r")) == TEXT


async def test_readiness_follows_the_box_and_the_list_outlives_an_outage(box, serve):
    a = await box("omlx")
    proxy = await serve(a)
    assert (await proxy.http.get("/ready")).status_code == 200
    await a.stop()
    await proxy.sees("a", up=False)
    assert [(await proxy.http.get(path)).status_code for path in ("/health", "/ready")] == [200, 503]
    assert await windows(proxy) == {"m": 8192}
    await a.start()
    await proxy.sees("a", up=True)
    assert (await proxy.http.get("/ready")).status_code == 200


async def test_a_model_is_not_called_unknown_while_a_box_has_never_answered(box, serve):
    a, late = await box(), await box("omlx", {"late": 8192})
    await late.stop()
    proxy = await serve(a, late)
    assert (await proxy.chat(model="late")).status_code == 503
    await late.start()

    async def is_listed():
        return "late" in await windows(proxy)

    await eventually(is_listed)
    assert text_of(await proxy.chat(model="late")) == TEXT
    assert (await proxy.chat(model="absent")).status_code == 404


async def test_a_flag_or_the_environment_is_config_enough(box, serve):
    a = await box()
    by_flag = await serve(args=["--backend", f"127.0.0.1:{a.port}/v1/"])
    assert text_of(await by_flag.chat()) == TEXT
    by_environment = await serve(env={"FAILWISE_BACKENDS": a.url, "FAILWISE_API_KEYS": "one,two"})
    assert (await by_environment.chat()).status_code == 401
    assert text_of(await by_environment.chat(headers={"Authorization": "Bearer two"})) == TEXT
