"""llama-swap, against a box that answers as its source does."""

import json

import pytest

from tests.support.simulator import DONE, TEXT, Cut, Generic, Reply, event, trailing_assistant_text

LLAMA = "/opt/bin/llama-server --port 5800 -m m.gguf"
LOADING = b"".join(
    event({"choices": [{"delta": {"reasoning_content": text}}]})
    for text in ("━━━━━", "\n", "llama-swap loading model: m", ".", "━━━━━", " \n")
)
FAILED = {"src": "llama-swap", "error": {"message": "upstream command exited prematurely", "type": "server_error"}}


class LlamaSwap(Generic):
    def __init__(self, box):
        super().__init__(box)
        self.running = {"m": ("ready", LLAMA), "slow": ("starting", LLAMA), "other": ("ready", "mlx_lm.server")}
        self.is_busy = False

    def listing(self):
        own = {"m": {"aliases": ["gpt"]}, "slow": {}, "other": {}, "cold": {}, "far/m": {"type": "peer"}}
        rows = [
            {"id": name, "owned_by": "llama-swap", "meta": {"n_ctx": 4096, "llamaswap": {"type": "model"} | fields}}
            for name, fields in own.items()
        ]
        return {"data": rows}

    def side_route(self, request):
        match request.method, request.path.split("/")[1:]:
            case "GET", ["running"]:
                rows = [{"model": name, "state": state, "cmd": cmd} for name, (state, cmd) in self.running.items()]
                return Reply(200, {"running": rows})
            case "GET", ["upstream", _, "slots"]:
                return Reply(200, json.dumps([{"is_processing": self.is_busy}]))
            case "POST", ["upstream", _, "tokenize"]:
                return Reply(200, {"tokens": [1] * len(request.body["content"].split())})
            case "POST", ["api", "models", "unload", model]:
                del self.running[model]
                return Reply(200, "OK")
        return super().side_route(request)

    def continued_text(self, request):
        return trailing_assistant_text(request)


@pytest.fixture
async def swap(box):
    started = await box()
    started.engine = LlamaSwap(started)
    return started


def stream_of(body):
    return Reply(200, body, {"Content-Type": "text/event-stream"})


async def test_a_probe_only_reads_and_assumes_nothing_of_an_unknown_engine(swap, probed):
    backend = await probed(swap)
    assert [(each.method, each.path) for each in swap.probes + swap.requests] == [
        ("GET", "/v1/models"),
        ("GET", "/running"),
    ]
    told = {name: backend.describe(name) for name in ("gpt", "slow", "other", "cold", "far/m")}
    assert {name: (info.window, info.loaded, info.continues) for name, info in told.items()} == {
        "gpt": (4096, True, True),
        "slow": (4096, False, True),
        "other": (4096, True, False),
        "cold": (4096, False, False),
        "far/m": (4096, None, False),
    }


async def test_only_a_ready_llama_server_is_asked_to_count(swap, probed):
    backend = await probed(swap)
    counts = [await backend.engine.count_tokens(backend.call, name, "a b") for name in ("gpt", "slow", "other", "cold")]
    assert counts == [2, None, None, None]
    assert [each.path for each in swap.probes if "upstream" in each.path] == ["/upstream/m/tokenize"]


async def test_only_a_model_known_to_be_idle_is_unloaded(swap, probed):
    backend = await probed(swap)
    assert not await backend.evict_idle(lambda: {"gpt"})
    swap.engine.is_busy = True
    assert not await backend.evict_idle(set)
    swap.engine.is_busy = False
    assert await backend.evict_idle(set)
    assert list(swap.engine.running) == ["slow", "other"]


async def test_a_broken_stream_is_continued(swap, serve):
    swap.fail(Cut(12))
    streamed = await (await serve(swap)).stream()
    assert (streamed.whole, streamed.text) == (True, TEXT)


async def test_the_loading_text_is_not_the_models_thinking(swap, serve):
    deltas = [{"delta": {"reasoning_content": "Hm."}}, {"delta": {"content": "Yes."}, "finish_reason": "stop"}]
    answer = b"".join(event({"id": "1", "model": "m", "choices": [{"index": 0} | each]}) for each in deltas)
    swap.fail(stream_of(LOADING + answer + DONE))
    streamed = await (await serve(swap)).stream()
    assert (streamed.whole, streamed.reasoning, streamed.text) == (True, "Hm.", "Yes.")


@pytest.mark.parametrize("ending", [json.dumps(FAILED).encode(), event(FAILED) + DONE], ids=["bare", "framed"])
async def test_a_failed_load_is_retried_and_logged_in_its_own_words(swap, serve, ending):
    proxy = await serve(swap)
    swap.fail(stream_of(LOADING + ending))
    streamed = await proxy.stream()
    assert (streamed.whole, streamed.reasoning, streamed.text) == (True, "", TEXT)
    assert "exited prematurely" in proxy.log
