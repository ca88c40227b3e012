"""Every setting, with its default. Attribute names are the YAML keys."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from app.config import values as v
from app.config.addresses import Listen, api_prefix, backend_name, backend_url
from app.config.document import Document
from app.config.errors import BadSetting, nearest, shown
from app.config.keys import KeyConfig, as_named, check_distinct
from app.config.values import Section
from classifier import Cause, OwnRule, Reason
from classifier.own_rules import REASON_OF

OUR_HEADERS = ("content-length", "content-type", "transfer-encoding", "accept-encoding", "connection")
THE_CLIENTS_OWN = ("model", "messages", "prompt", "tools", "stream", "stream_options", "n")
RULE_TESTS = ("backend", "status", "contains")
EngineName = Literal[
    "auto", "omlx", "llamacpp", "ollama", "lmstudio", "mlxlm", "vllm", "sglang", "llamaswap", "localai", "generic"
]


class BackendConfig(Section):
    shorthand = "url"
    never_empty = ("paid",)

    url: Annotated[str, BeforeValidator(backend_url)] = Field(description="The server, with or without /v1.")
    api_key: v.OptionalKey = Field(default=None, repr=False, description="The key that this server wants.")
    headers: dict[str, v.Key] = Field(
        default={}, repr=False, description="More headers for this server. They are masked like keys."
    )
    engine: Annotated[EngineName, BeforeValidator(v.folded)] = Field(default="auto", description="The kind of server.")
    continues: v.Switch | None = Field(
        default=None, description="Whether it continues a trailing assistant message. By default, as its engine does."
    )
    discover: v.Switch = Field(
        default=True, description="Serve every model that it lists, not only those named for it."
    )
    evict_idle: v.Switch = Field(default=False, description="Let failwise unload idle models here to make room.")
    max_concurrency: v.OptionalCount = Field(default=None, description="Requests beyond this many wait in failwise.")
    context_window: v.OptionalCount = Field(default=None, description="Tokens. Overrides what the server reports.")
    drain: v.Switch = Field(default=False, description="It finishes what it has, and gets no more.")
    paid: v.Paid = Field(default=False, description="It costs money: true, or a cap as {daily_tokens: N}.")  # type: ignore[assignment]

    @field_validator("headers")
    @classmethod
    def _check_header_names(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise BadSetting((name,), "is not a header's name; write each header as 'Name: value'")
            if name.lower() in OUR_HEADERS:
                raise BadSetting((name,), "is a header that failwise must set itself")
        return headers

    @property
    def secrets(self) -> set[str]:
        """A header's value may be a scheme and a key, of which an error would quote the key alone."""
        values = (part for value in self.headers.values() for part in (value, value.rpartition(" ")[2]))
        return set(filter(None, (self.api_key, *values)))

    @property
    def api_url(self) -> str:
        """The prefix for /chat/completions and /models."""
        return api_prefix(self.url)


class ModelConfig(Section):
    shorthand = "targets"

    targets: v.Names = Field(
        default=(), description="Each is backend/model. With none, every backend that lists the name."
    )
    fallbacks: v.Names = Field(
        default=(), description="Other models, in order. Each is a model's name or backend/model."
    )
    aliases: v.Names = Field(default=(), description="Other names that clients ask for, such as claude-*.")
    on_overflow: Annotated[Literal["compress", "fallback"], BeforeValidator(v.folded)] = Field(
        default="compress", description="Whether a fallback with room is tried before a conversation is shortened."
    )
    context_window: v.OptionalCount = Field(
        default=None, description="Tokens. A smaller window, enforced before sending."
    )
    balance: Annotated[Literal["fastest", "ordered"], BeforeValidator(v.folded)] | None = Field(
        default=None, description="Which target goes first. By default ordered where targets are written, else fastest."
    )
    keep_prefix: v.Switch = Field(
        default=True, description="Keep the order of tools, and move a client's countdown or clock to the end."
    )
    defaults: dict[str, JsonValue] = Field(
        default={}, repr=False, description="Request fields, where a client sends none."
    )
    overrides: dict[str, JsonValue] = Field(
        default={}, repr=False, description="Request fields that replace a client's."
    )
    hold: v.Switch = Field(default=False, description="Send nothing of a stream until it is whole.")

    @field_validator("defaults", "overrides")
    @classmethod
    def _only_settings(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if name := next((name for name in fields if name in THE_CLIENTS_OWN), None):
            raise BadSetting((name,), "is the client's own to say, as its reply depends on it")
        for name in ("max_tokens", "max_completion_tokens"):  # a cap reserves by it
            if (limit := fields.get(name)) is not None and not (type(limit) is int and limit > 0):
                raise BadSetting((name,), "needs a whole number above 0, with no quotes")
        return fields


class RetryConfig(Section):
    rounds: v.Count = Field(default=3, description="Rounds over a model's targets before its fallbacks get a turn.")
    backoff: v.SecondsOrZero = Field(default=1, description="The first wait between rounds. Later waits grow.")
    deadline: v.SecondsOrZero = Field(
        default=60, description="No round starts later than this after the first failure."
    )


class TimeoutsConfig(Section):
    connect: v.Seconds = Field(default=3, description="The longest wait for a connection.")
    output: v.Seconds = Field(default=900, description="The longest wait for real output. Keep-alives do not count.")
    silence: v.Seconds = Field(default=60, description="The longest gap with no bytes once output has begun.")


class StreamConfig(Section):
    heartbeat: v.Seconds = Field(default=75, description="After this much quiet, send the 200 and then empty chunks.")
    resume: v.Switch = Field(default=True, description="Continue a stream that breaks after text was sent.")


class HealthConfig(Section):
    interval: v.Seconds = Field(default=5, description="The time between probes of a backend.")


class CompressionConfig(Section):
    shorthand = "engine"

    engine: v.CompressionEngine = Field(
        default="summarize", description="What shortens a conversation that does not fit."
    )
    recall: v.Switch = Field(default=True, description="Quote the folded turns that the latest message matches.")


class TaskConfig(Section):
    """Only what the user wrote: a task's own defaults lie underneath."""

    model: v.Text | None = Field(default=None, description="The model that runs this auxiliary task.")
    timeout: v.Seconds | None = Field(default=None, description="For each call, its retries included.")
    extra_body: dict[str, JsonValue] = Field(default={}, repr=False, description="Fields added to the task's requests.")


class LimitsConfig(Section):
    max_body_mb: v.Megabytes = Field(default=64, description="The largest request body, in megabytes.")
    max_requests: v.Count = Field(default=2048, description="Requests under way at once. More get a quick 503.")
    stored_responses_mb: v.MegabytesOrNone = Field(
        default=256, description="Room for stored responses, in megabytes. The oldest go first, and 0 stores none."
    )


class RuleConfig(Section):
    never_empty = RULE_TESTS

    backend: v.Text | None = Field(default=None, description="Only errors from the backend of this name.")
    status: v.Status | None = Field(default=None, description="Only errors with this HTTP status.")
    contains: v.Text | None = Field(default=None, description="Only errors that say this plain text, in any case.")
    reason: Annotated[Reason, BeforeValidator(v.snake_case)] = Field(description="The verdict's reason.")
    cause: Annotated[Cause, BeforeValidator(v.snake_case)] | None = Field(
        default=None, description="The verdict's cause."
    )

    @field_validator("cause", mode="before")
    @classmethod
    def _goes_with_reason(cls, value: object, info: ValidationInfo) -> object:
        if value is None or "reason" not in info.data:
            return None
        reason = info.data["reason"]
        typed = v.snake_case(value)
        fitting = [cause for cause in REASON_OF if REASON_OF[cause] is reason]
        if typed in fitting:
            return typed
        raise ValueError(f"does not go with the reason; {reason} takes {', '.join(fitting) or 'no cause'}")

    @model_validator(mode="after")
    def _has_a_test(self) -> Self:
        if all(getattr(self, key) is None for key in RULE_TESTS):
            raise ValueError(f"a rule needs at least one of {', '.join(RULE_TESTS)}, or it would match every error")
        return self


def _named_backends(value: object) -> object:
    """Backends by name, where they were written as a list of URLs."""
    urls = v.listed(value)
    if not isinstance(urls, list | tuple):
        return value
    named: dict[str, str] = {}
    for index, typed in enumerate(urls):
        if isinstance(typed, dict):
            raise BadSetting((index,), "write each backend as 'name: {url: ...}', with no dash before it")
        try:
            url = backend_url(typed)
        except ValueError as error:
            raise BadSetting((index,), str(error)) from None
        if url not in named.values():
            named[backend_name(url, named)] = url
    return named


class Config(Section):
    listen: Listen = Field(default=Listen(), description="HOST:PORT. Port 0 takes a free port.")
    api_keys: dict[str, KeyConfig] = Field(
        default={}, repr=False, description="Clients must send one of these: a list, or by name. Needed off loopback."
    )
    allow_anonymous: v.Switch = Field(default=False, description="Allow listening off loopback with no keys.")
    allowed_hosts: v.Names = Field(default=(), description="Other Host names to accept when there are no keys.")
    cors_origins: v.Names = Field(default=(), description="Web origins that may call failwise from a browser.")
    backends: dict[str, BackendConfig] = Field(default={}, description="The inference servers, by name.")
    models: dict[str, ModelConfig] = Field(default={}, description="Routes, by the name that clients ask for.")
    guards: v.Switch = Field(default=True, description="Check what each answer says: loops, empty turns, bad calls.")
    rules: tuple[RuleConfig, ...] = Field(default=(), description="Your own verdicts on errors. They come first.")
    retry: RetryConfig = RetryConfig()
    timeouts: TimeoutsConfig = TimeoutsConfig()
    stream: StreamConfig = StreamConfig()
    health: HealthConfig = HealthConfig()
    compression: CompressionConfig = CompressionConfig()
    tasks: dict[str, TaskConfig] = Field(default={}, description="Settings of auxiliary tasks, by key.")
    limits: LimitsConfig = LimitsConfig()
    plugins: v.Names = Field(
        default=(), description="Module names, paths of .py files, or entry points in failwise.plugins."
    )
    state: v.State = Field(
        default=None,
        repr=False,
        description="Unset, a file in your state folder. Or a SQLite file such as state.db, a Valkey URL, or memory.",
    )

    _document: Document = PrivateAttr(default_factory=Document)

    _name_listed_keys = field_validator("api_keys", mode="before")(as_named)
    _name_bare_urls = field_validator("backends", mode="before")(_named_backends)
    _keys_differ = field_validator("api_keys")(check_distinct)

    def written_in(self, document: Document) -> Self:
        copy = self.model_copy()
        copy._document = Document(document.name, lines=document.lines)
        return copy

    def place(self, *path: str | int) -> str:
        """Where a setting is written, as "failwise.yaml, line 4". It is empty with no file."""
        return self._document.place(path)

    def describe(self, path: tuple[str | int, ...], cause: str) -> str:
        """The message for a fault in a setting that shows only after the file was loaded."""
        return self._document.describe(path, cause)

    @property
    def client_keys(self) -> tuple[str, ...]:
        return tuple(each.key for each in self.api_keys.values())

    @field_validator("models", "tasks", mode="before")
    @classmethod
    def _empty_if_off(cls, value: object) -> object:
        return {} if v.is_off(value) or value == [] else value

    @field_validator("rules", mode="before")
    @classmethod
    def _no_rules_if_off(cls, value: object) -> object:
        return () if v.is_off(value) or value == {} else value

    @field_validator("backends", "models", mode="before")
    @classmethod
    def _no_setting_as_a_name(cls, value: object, info: ValidationInfo) -> object:
        """Indented too little, `api_key: x` would pass for a backend at the URL x."""
        entry = BackendConfig if info.field_name == "backends" else ModelConfig
        for name, item in value.items() if isinstance(value, dict) else ():
            if name in entry.model_fields and not isinstance(item, dict | entry):
                raise BadSetting((name,), "is a setting where a name belongs; indent it under a name of your choice")
        return value

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for section, pattern, rule in NAME_RULES:
            for name in getattr(self, section):
                if not (re.fullmatch(pattern, name) and name.isprintable()):
                    raise BadSetting((section, name), rule)
        return self

    @model_validator(mode="after")
    def _check_targets(self) -> Self:
        for name, model in self.models.items():
            for index, target in enumerate(model.targets):
                if cause := self._fault_in(target):
                    raise BadSetting(("models", name, "targets", index), cause)
        return self

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        for index, rule in enumerate(self.rules):
            if rule.backend is not None and rule.backend not in self.backends:
                raise BadSetting(("rules", index, "backend"), f"is no backend: {self.none_named(rule.backend)}")
        return self

    def rules_for(self, backend: str | None) -> tuple[OwnRule, ...]:
        """Each is named after its place in the whole list."""
        return tuple(
            OwnRule(f"rules[{index}]", rule.reason, cause=rule.cause, status=rule.status, contains=rule.contains)
            for index, rule in enumerate(self.rules)
            if rule.backend in (None, backend)
        )

    def _fault_in(self, target: str) -> str | None:
        backend, _, model = target.partition("/")
        if not model:
            return f"'{shown(target)}' must be written as backend/model"
        if backend in self.backends:
            return None
        return f"'{shown(target)}' is on no backend: {self.none_named(backend)}"

    def none_named(self, backend: str) -> str:
        hint = f"; the nearest is '{nearest(backend, self.backends)}'" if self.backends else ""
        return f"there is none named '{shown(backend)}'{hint}"


NAME_RULES = (
    ("api_keys", r".{1,64}", "a key's name must be printable text of at most 64 characters"),
    ("backends", r"[^/]+", "a backend's name must be printable text with no slash"),
    ("models", r".+", "a model's name must be printable text"),
    ("tasks", r"[A-Za-z0-9_]+", "a task's key holds only letters, digits and underscores"),
)
