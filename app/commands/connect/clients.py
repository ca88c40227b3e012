"""Each client's settings. A setting whose value is None is left out, and a key appears only as its variable's name."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

ANY_KEY = "unused"  # Most clients will not start with no key at all.
MAX_OUTPUT = 16384  # tokens
KEY_VARIABLE = "FAILWISE_KEY"
Windows = dict[str, int | None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    url: str
    model: str
    windows: Windows  # of every model on offer
    seconds: int  # how long a client should wait
    needs_key: bool
    notes: list[str]

    @property
    def api_url(self) -> str:
        return f"{self.url}/v1"

    @property
    def window(self) -> int | None:
        return self.windows[self.model]

    @property
    def milliseconds(self) -> int:
        return self.seconds * 1000


class Part(NamedTuple):
    where: str
    text: str


def codex(setup: Setup) -> list[Part]:
    top = {"model": setup.model, "model_provider": "failwise", "model_context_window": setup.window}
    provider = {
        "name": "failwise",
        "base_url": setup.api_url,
        "env_key": KEY_VARIABLE if setup.needs_key else None,
        "stream_idle_timeout_ms": setup.milliseconds,
    }
    # Dotted keys open no table, which would take in the settings that follow in the user's file.
    settings = _known(top | {f"model_providers.failwise.{name}": value for name, value in provider.items()})
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
    return [Part("At the top of ~/.codex/config.toml", "\n".join(lines))]


def claude_code(setup: Setup) -> list[Part]:
    variables = {
        "ANTHROPIC_BASE_URL": setup.url,
        "ANTHROPIC_MODEL": setup.model,
        **{f"ANTHROPIC_DEFAULT_{size}_MODEL": setup.model for size in ("OPUS", "SONNET", "HAIKU")},
        "CLAUDE_CODE_SUBAGENT_MODEL": setup.model,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": setup.window,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": _output(setup.window),
        "API_TIMEOUT_MS": setup.milliseconds,
        "CLAUDE_STREAM_IDLE_TIMEOUT_MS": setup.milliseconds,
    }
    return [_exports(setup, "ANTHROPIC_AUTH_TOKEN", variables)]


def opencode(setup: Setup) -> list[Part]:
    options = {
        "baseURL": setup.api_url,
        "apiKey": f"{{env:{KEY_VARIABLE}}}" if setup.needs_key else ANY_KEY,
        "headerTimeout": setup.milliseconds,
        "chunkTimeout": setup.milliseconds,
    }
    models = {
        name: {"limit": {"context": window, "output": _output(window)}} if window else {}
        for name, window in setup.windows.items()
    }
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}
    settings = {"model": f"failwise/{setup.model}", "provider": {"failwise": provider}}
    return [_json("~/.config/opencode/opencode.json", settings)]


def pi(setup: Setup) -> list[Part]:
    provider = {
        "baseUrl": setup.api_url,
        "api": "openai-completions",
        "apiKey": f"!printenv {KEY_VARIABLE}" if setup.needs_key else ANY_KEY,  # pi runs what follows a "!"
        "models": [
            _known({"id": name, "contextWindow": window, "maxTokens": _output(window)})
            for name, window in setup.windows.items()
        ],
    }
    output = _output(setup.window)
    settings = {
        "defaultProvider": "failwise",
        "defaultModel": setup.model,
        "retry": {"provider": {"timeoutMs": setup.milliseconds}},
        # Its own figures are more than a small window holds.
        "compaction": {"reserveTokens": output, "keepRecentTokens": output} if output else None,
    }
    return [
        _json("~/.pi/agent/models.json", {"providers": {"failwise": provider}}),
        _json("~/.pi/agent/settings.json", _known(settings)),
    ]


def aider(setup: Setup) -> list[Part]:
    model = f"openai/{setup.model}"
    variables = {"OPENAI_API_BASE": setup.api_url, "AIDER_MODEL": model, "AIDER_TIMEOUT": setup.seconds}
    limits = _known({"max_input_tokens": setup.window, "max_output_tokens": _output(setup.window)})
    metadata = {model: limits | {"litellm_provider": "openai", "mode": "chat"}}
    return [_exports(setup, "OPENAI_API_KEY", variables), _json("~/.aider.model.metadata.json", metadata)]


def open_webui(setup: Setup) -> list[Part]:
    """It has no timeout unless one is set, and no setting for a window."""
    variables = {
        "OPENAI_API_BASE_URL": setup.api_url,
        "DEFAULT_MODELS": setup.model,
        "ENABLE_FORWARD_USER_INFO_HEADERS": "true",
    }
    return [_exports(setup, "OPENAI_API_KEY", variables)]


def openai(setup: Setup) -> list[Part]:
    call = f"client.chat.completions.create(model={setup.model!r}, messages=messages)"
    return [_script(setup, "OpenAI", setup.api_url, call, "reply.choices[0].message.content")]


def anthropic(setup: Setup) -> list[Part]:
    limit = _output(setup.window) or 1024  # This API requires one.
    call = f"client.messages.create(model={setup.model!r}, max_tokens={limit}, messages=messages)"
    return [_script(setup, "Anthropic", setup.url, call, "reply.content[-1].text")]


def ollama(setup: Setup) -> list[Part]:
    """OLLAMA_HOST is not exported, as an `ollama serve` in that shell would try to listen there."""
    key = f", headers={{'Authorization': 'Bearer ' + os.environ[{KEY_VARIABLE!r}]}}" if setup.needs_key else ""
    lines = [
        *(["import os"] if setup.needs_key else []),
        "from ollama import Client",
        "",
        f"client = Client(host={setup.url!r}{key})",
        f"print(client.chat({setup.model!r}, [{{'role': 'user', 'content': 'Hello'}}]).message.content)",
    ]
    script = Part("In Python", "\n".join(lines))
    if setup.needs_key:
        return [script._replace(where="In Python. The ollama command cannot send a key")]
    return [Part("As a command", f"OLLAMA_HOST={shlex.quote(setup.url)} ollama run {shlex.quote(setup.model)}"), script]


def home_assistant(setup: Setup) -> list[Part]:
    """It pulls a model that is not listed, so the name is spelt as /api/tags has it."""
    fields = {
        "URL": setup.url,
        "API key": f"the value of {KEY_VARIABLE}" if setup.needs_key else None,
        "Model": setup.model if ":" in setup.model else f"{setup.model}:latest",
    }
    text = "\n".join(f"{name}: {value}" for name, value in _known(fields).items())
    return [Part("In Settings > Devices & services > Add integration > Ollama", text)]


def ai_sdk(setup: Setup) -> list[Part]:
    key = f"process.env.{KEY_VARIABLE}" if setup.needs_key else json.dumps(ANY_KEY)
    lines = [
        'import { createOpenAI } from "@ai-sdk/openai";',
        'import { generateText } from "ai";',
        "",
        f"const failwise = createOpenAI({{ baseURL: {json.dumps(setup.api_url)}, apiKey: {key} }});",
        f'const {{ text }} = await generateText({{ model: failwise({json.dumps(setup.model)}), prompt: "Hello" }});',
        "console.log(text);",
    ]
    return [Part("In JavaScript", "\n".join(lines))]


CLIENTS: dict[str, Callable[[Setup], list[Part]]] = {
    "codex": codex,
    "claude-code": claude_code,
    "opencode": opencode,
    "pi": pi,
    "aider": aider,
    "open-webui": open_webui,
    "openai": openai,
    "anthropic": anthropic,
    "ollama": ollama,
    "home-assistant": home_assistant,
    "ai-sdk": ai_sdk,
}


def _output(window: int | None) -> int | None:
    return min(window // 4, MAX_OUTPUT) if window else None


def _known(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _json(file: str, settings: dict[str, Any]) -> Part:
    return Part(f"In {file}", json.dumps(settings, indent=2))


def _exports(setup: Setup, key_name: str, variables: dict[str, Any]) -> Part:
    quoted = {name: shlex.quote(str(value)) for name, value in _known(variables).items()}
    quoted[key_name] = f'"${KEY_VARIABLE}"' if setup.needs_key else ANY_KEY
    return Part("In your shell", "\n".join(f"export {name}={value}" for name, value in quoted.items()))


def _script(setup: Setup, client: str, url: str, call: str, text: str) -> Part:
    key = f"os.environ[{KEY_VARIABLE!r}]" if setup.needs_key else repr(ANY_KEY)
    lines = [
        *(["import os"] if setup.needs_key else []),
        f"from {client.lower()} import {client}",
        "",
        f"client = {client}(base_url={url!r}, api_key={key}, timeout={setup.seconds})",
        "messages = [{'role': 'user', 'content': 'Hello'}]",
        f"reply = {call}",
        f"print({text})",
    ]
    return Part("In Python", "\n".join(lines))
