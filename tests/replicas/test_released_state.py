"""State that release 7363e04 wrote opens whole. The file holds its keys and values, and the history that it sent."""

import json
import time
from pathlib import Path

import httpx

from app.api.application import create_app
from app.config import Config
from app.core.context import Target
from app.fleet.fleet import Fleet
from app.service import Service
from app.store.opening import open_store
from tests.support.chat import conversation
from tests.support.process import eventually

RELEASED = json.loads((Path(__file__).parent / "state-7363e04.json").read_text(encoding="utf-8"))
LISTING = {"data": [{"id": "m", "max_model_len": 2048}]}
TOO_LONG = {"error": {"message": "Prompt too long: 3022 tokens exceeds max context window of 2048 tokens"}}
ANSWER = {"choices": [{"message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}]}


async def test_its_compaction_memory_limit_and_affinity_are_used(redis):
    await redis.client.mset(RELEASED["stored"])
    history, asked = conversation(3000), []

    def box(request):
        """The stored keys hold the boxes' addresses, so nothing can listen there."""
        if request.method == "GET":
            return httpx.Response(200, json=LISTING)
        asked.append(json.loads(request.content)["messages"])
        return httpx.Response(400, json=TOO_LONG) if asked[-1] == history else httpx.Response(200, json=ANSWER)

    config = {"backends": RELEASED["backends"], "state": redis.state, "api_keys": ["old-client-key"]}
    store = open_store(redis.state, time.monotonic)
    service = Service(Fleet(Config.model_validate(config), lambda url: httpx.MockTransport(box), store=store))
    transport, key = httpx.ASGITransport(create_app(service)), {"x-api-key": "old-client-key"}
    async with service.running(), httpx.AsyncClient(transport=transport, base_url="http://here", headers=key) as client:
        await service.fleet.wait_until_probed()
        assert list((await service.fleet.observations()).memory_limits) == [Target("a", "m")]
        for _ in range(2):
            reply = await client.post("/v1/chat/completions", json={"model": "m", "messages": history})
            assert reply.headers["x-failwise-backend"] == "b"
        # No summary is asked for. The old format does not say what overflowed, so that is found out once.
        assert asked == [history, RELEASED["sent"], RELEASED["sent"]]
        [turn] = [key for key in RELEASED["stored"] if ":home:" in key]

        async def is_rewritten():
            return (await redis.client.get(turn)).decode() != RELEASED["stored"][turn]

        await eventually(is_rewritten)
