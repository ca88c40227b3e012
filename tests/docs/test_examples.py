"""What a reader would paste works."""

import asyncio
import json
import re
import subprocess
import sys

import pytest

from app.config import load_config
from tests.deploy.parts import program
from tests.docs.manual import PAGES, examples
from tests.support.process import ROOT, clean_environment
from tests.support.simulator import TEXT

DOCUMENTED_URL = "http://127.0.0.1:8400"
OF_OTHER_PROGRAMS = {("how-to.md", "Hermes")}
CONFIGS = [e for e in examples(*PAGES) if e.language == "yaml" and (e.page, e.heading) not in OF_OTHER_PROGRAMS]


@pytest.mark.parametrize("example", CONFIGS, ids=str)
def test_a_config_example_loads(example, tmp_path):
    file = tmp_path / "failwise.yaml"
    file.write_text(example.text, encoding="utf-8")
    environ = {name: name.lower() for name in re.findall(r"\$\{(\w+)\}", example.text)}
    assert load_config(file, environ=environ, to_serve="backends:" in example.text).model_fields_set


def curl_commands(page):
    """In blocks, and in the running text."""
    scripts = "".join(e.text for e in examples(page) if e.language == "sh").replace("\\\n", "")
    return re.findall(r"(?m)^curl .*", scripts) + re.findall(r"`(curl .+?)`", page.read_text(encoding="utf-8"))


async def run(interpreter, source, proxy):
    assert set(re.findall(r"\w+://[\w.:-]+", source)) == {DOCUMENTED_URL}, f"only our own proxy may be called: {source}"
    environment = {k: v for k, v in clean_environment().items() if not k.startswith(("OPENAI_", "ANTHROPIC_"))}
    command = [interpreter, "-c", source.replace(DOCUMENTED_URL, proxy.url)]
    # In a thread, as the box answers on this loop.
    result = await asyncio.to_thread(
        subprocess.run, command, env=environment, cwd=proxy.config_path.parent, capture_output=True, timeout=60
    )
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def answer_in(output):
    if not output.startswith("data: "):
        return json.loads(output)["choices"][0]["message"]["content"]
    chunks = map(json.loads, re.findall(r"(?m)^data: (\{.*)", output))
    return "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])


@pytest.mark.parametrize(("name", "keys"), [("README.md", []), ("docs/how-to.md", ["KEY"])])
async def test_the_python_and_curl_examples_get_answers(box, serve, name, keys):
    program("curl")
    scripts = [e.text for e in examples(ROOT / name) if e.language == "python"]
    commands = curl_commands(ROOT / name)
    assert scripts and commands
    proxy = await serve(await box("omlx", {"coder": 8192}), api_keys=keys)

    for script in scripts:
        assert await run(sys.executable, script, proxy) == f"{TEXT}\n" * script.count("print(")
    for command in commands:
        output = await run("sh", command, proxy)
        if "/v1/models" in command:
            assert [model["id"] for model in json.loads(output)["data"]] == ["coder"]
        else:
            assert answer_in(output) == TEXT
