"""Each how-to's config does what its page tells the reader to try."""

import pytest
import yaml

from tests.docs.manual import examples
from tests.support.process import ROOT


@pytest.mark.parametrize(
    ("heading", "other", "model"),
    [
        ("Add a second box", "mini", "qwen3-coder"),
        ("If the second box runs a smaller model", "mini", "qwen3-4b"),
        ("Add a cloud fallback", "cloud", "large"),
    ],
)
async def test_the_other_backend_answers_once_the_first_is_stopped(box, serve, heading, other, model):
    [config] = [yaml.safe_load(e.text) for e in examples(ROOT / "docs/how-to.md") if e.heading == heading]
    boxes = {"mac": await box("omlx", {"Qwen3-Coder-30B": 32768}), other: await box("generic", {model: 32768})}
    config["backends"] = {
        name: (settings if isinstance(settings, dict) else {}) | {"url": boxes[name].url}
        for name, settings in config["backends"].items()
    }
    proxy = await serve(env={"CLOUD_KEY": "cloud-key"}, **config)

    assert (await proxy.chat(model="coder")).raise_for_status().headers["x-failwise-backend"] == "mac"
    await boxes["mac"].stop()
    assert (await proxy.chat(model="coder")).raise_for_status().headers["x-failwise-backend"] == other
