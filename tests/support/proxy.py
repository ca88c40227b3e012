"""A real `failwise serve` process, and the ways in which tests talk to it."""

import json
import sys

import openai
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.chat import QUESTION, Streamed
from tests.support.process import ROOT, Server, eventually, free_port

# Real waits are seconds long. A test's own section is merged over these, key by key.
QUICK = {"retry": {"rounds": 2, "backoff": 0.02, "deadline": 1}, "health": {"interval": 0.2}}


def backend(box, **settings):
    """The config entry for a simulated box or a real server."""
    key = getattr(box, "key", None)
    return {"url": box.url} | ({"api_key": key} if key else {}) | settings


class Proxy(Server):
    def __init__(self, folder, config, *, args=(), env=None, command=None):
        """With no config, the process gets only FAILWISE_LISTEN, `args` and `env`."""
        self.port = free_port()
        self.config_path = folder / "config.yaml"
        env = ({} if command else {"PYTHONPATH": str(ROOT)}) | (env or {})
        if config is None:
            # With no backend at all it would look on the engines' default ports, where a real one may be at work.
            assert command or args or "FAILWISE_BACKENDS" in env or "FAILWISE_CONFIG" in env
            env = {"FAILWISE_LISTEN": f"127.0.0.1:{self.port}"} | env
        else:
            self.write_config(config)
            args = ["--config", self.config_path, *args]
        command = [*(command or [sys.executable, "-m", "app"]), "serve", *args]
        super().__init__(command, self.port, folder / "failwise.log", env=env, cwd=folder)
        keys = (config or {}).get("api_keys", [])
        first = next(iter(keys.values() if isinstance(keys, dict) else keys), None)
        self.key = first["key"] if isinstance(first, dict) else first
        if self.key:
            self.http.headers["Authorization"] = f"Bearer {self.key}"
        self.client = openai.AsyncOpenAI(
            base_url=f"{self.url}/v1",
            api_key=self.key or "unused",
            max_retries=0,
            timeout=60,
            http_client=openai.DefaultAsyncHttpxClient(trust_env=False),
        )

    def write_config(self, config):
        quick = {section: values | config.get(section, {}) for section, values in QUICK.items()}
        whole = {"listen": f"127.0.0.1:{self.port}"} | config | quick
        self.config_path.write_text(yaml.safe_dump(whole, sort_keys=False), encoding="utf-8")

    async def edit(self, config):
        """Write the config anew, and wait until it has been applied."""
        reloads = self.log.count("config reloaded")
        self.write_config(config)
        await eventually(lambda: self.log.count("config reloaded") > reloads)

    async def chat(self, messages=QUESTION, model="m", headers=None, **fields):
        """One chat completion, as a plain HTTP response whatever its status."""
        body = {"model": model, "messages": messages, **fields}
        return await self.http.post("/v1/chat/completions", json=body, headers=headers)

    async def stream(self, messages=QUESTION, model="m", headers=None, **fields):
        """One streamed chat completion, read to its end."""
        return Streamed(await self.chat(messages, model, headers, stream=True, **fields))

    async def metric(self, name, **labels):
        """The sum of the samples of failwise_<name> that carry these labels."""
        response = await self.http.get("/metrics")
        families = text_string_to_metric_families(response.raise_for_status().text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"failwise_{name}" and labels.items() <= s.labels.items())

    async def sees(self, name, *, up):
        """Wait until the probes have found this backend up, or down."""

        async def agrees():
            return await self.metric("backend_up", backend=name) == up

        await eventually(agrees)

    def json_log(self):
        """Every line of the log, which must all be JSON: start with args=["--log-format", "json"]."""
        return [json.loads(line) for line in self.log.splitlines()]

    async def close(self):
        await self.client.close()
        await super().close()
