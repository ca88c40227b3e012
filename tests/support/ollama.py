"""A real Ollama, on a port and in a folder of its own."""

import asyncio

import httpx
import psutil

from tests.support.llama import granite_path, installed, model_path
from tests.support.process import Server, free_port

# With the weights alone, Ollama finds no template for Granite's tools.
GRANITE_TEMPLATE = """\
<|start_of_role|>system<|end_of_role|>{{ if .System }}{{ .System }}{{ else }}You are a helpful assistant.{{ end }}
{{- if .Tools }}

You are provided with function signatures within <tools></tools> XML tags:
<tools>{{ range .Tools }}
{{ . }}{{ end }}
</tools>

For each tool call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>{{ end }}<|end_of_text|>
{{ range .Messages }}
{{- if eq .Role "tool" }}<|start_of_role|>user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response><|end_of_text|>
{{ else if ne .Role "system" }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|end_of_text|>
{{ end }}{{ end }}<|start_of_role|>assistant<|end_of_role|>"""


def ollama_path():
    return installed("FAILWISE_TEST_OLLAMA", "ollama/bin/ollama")


class OllamaServer(Server):
    def __init__(self, folder, default_window):
        port = free_port()
        env = {
            "HOME": str(folder),
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_DEBUG": "1",  # its log then tells how much of each prompt was cached
            "OLLAMA_CONTEXT_LENGTH": str(default_window),
        }
        super().__init__([ollama_path(), "serve"], port, folder / "ollama.log", env=env, cwd=folder)

    @property
    def loads(self):
        return sum('msg="starting runner"' in line and "--model" in line for line in self.log.splitlines())

    async def _is_healthy(self):
        assert self.process.poll() is None, self.log
        try:
            return (await self.http.get("/")).status_code == 200
        except httpx.TransportError:
            return False

    async def run(self, *args):
        child = await asyncio.create_subprocess_exec(ollama_path(), *args, env=self._env, cwd=self._cwd)
        assert await child.wait() == 0

    async def create(self, name, *lines, granite=False):
        start = f'FROM {granite_path()}\nTEMPLATE """{GRANITE_TEMPLATE}"""' if granite else f"FROM {model_path()}"
        modelfile = "\n".join([start, "PARAMETER num_thread 1", *lines])
        (self._cwd / "Modelfile").write_text(modelfile, encoding="utf-8")
        await self.run("create", name)

    async def loaded_windows(self):
        return [row["context_length"] for row in (await self.http.get("/api/ps")).json()["models"]]

    async def kill_runners(self):
        for runner in psutil.Process(self.process.pid).children(recursive=True):
            runner.kill()
