"""mlx-lm, from the pages that release 0.32.2 gave."""

import json

import pytest

from classifier import UpstreamError
from engines.inference.adapters.mlxlm import OUTPUT_LIMIT
from engines.inference.contract import ProbeResponse
from engines.inference.registry import ENGINES, recognise

MLX = ENGINES["mlxlm"]
PYTHON = {"server": "BaseHTTP/0.6 Python/3.11.7"}
CORS = {"access-control-allow-methods": "*", "access-control-allow-headers": "*"}
ROW = {"id": "org/m", "object": "model", "created": 1}


def listing(*rows, headers=PYTHON | CORS):
    return ProbeResponse(200, headers, json.dumps({"object": "list", "data": rows}).encode())


def health(status):
    async def call(path, body=None):
        return ProbeResponse(status if path == "/health" else 404, {}, b"")

    return call


@pytest.mark.parametrize(
    ("page", "engine"),
    [
        (listing(ROW), "mlxlm"),
        (listing(), "mlxlm"),
        (listing(ROW, headers=PYTHON), "generic"),
        (listing(ROW, headers=CORS | {"server": "uvicorn"}), "generic"),
        (listing(ROW | {"owned_by": "me"}), "generic"),
    ],
)
async def test_it_is_told_from_other_python_servers(page, engine):
    assert (await recognise(health(200), page, None)).name == engine


async def test_a_dead_generation_thread_fails_the_probe():
    with pytest.raises(UpstreamError):
        await MLX.take_inventory(health(503), listing(ROW))


@pytest.mark.parametrize(
    ("page", "names"),
    [(listing(ROW), ["org/m"]), (listing(), ["default_model"]), (ProbeResponse(200, {}, b""), ["default_model"])],
)
async def test_it_has_a_model_even_when_it_lists_none(page, names):
    assert list((await MLX.take_inventory(health(200), page)).models) == names


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ({"messages": [], "max_tokens": None, "temperature": None}, {"messages": [], "max_tokens": OUTPUT_LIMIT}),
        ({"messages": [], "max_tokens": 5}, {"messages": [], "max_tokens": 5}),
        ({"messages": [], "max_completion_tokens": 5}, {"messages": [], "max_completion_tokens": 5}),
        ({"prompt": "a"}, {"prompt": "a"}),
    ],
)
def test_only_a_chat_with_no_limit_is_given_one(asked, sent):
    MLX.wire.respell(asked)
    assert asked == sent


def test_prefill_progress_is_read_from_its_comments():
    assert MLX.wire.prefill_progress.findall(b": keepalive 30/31\n\n: keepalive 31/31\n\n") == [b"30", b"31"]
