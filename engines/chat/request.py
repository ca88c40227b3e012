"""A request, in the backends' own format. It never changes: a rewritten one is a new value."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum

from engines.chat.json import Json, section
from engines.chat.messages import Message, is_media, text_of
from engines.chat.roles import INSTRUCTION_ROLES
from engines.chat.sample import sample_of
from engines.chat.size import history_tokens, longest_input, text_tokens, value_tokens
from engines.chat.tool_choice import ToolChoice, tool_choice_of

AUDIO_BYTES_PER_TOKEN = 100  # ten tokens a second, in the smallest encodings of speech
OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "n_predict")


class Endpoint(StrEnum):
    """A backend's route. Every dialect of chat goes to the first."""

    CHAT = "/v1/chat/completions"
    COMPLETIONS = "/v1/completions"
    EMBEDDINGS = "/v1/embeddings"
    RERANK = "/v1/rerank"
    SPEECH = "/v1/audio/speech"
    TRANSCRIPTIONS = "/v1/audio/transcriptions"
    COMPLETION = "/completion"
    INFILL = "/infill"
    TOKENIZE = "/tokenize"
    DETOKENIZE = "/detokenize"
    APPLY_TEMPLATE = "/apply-template"
    PROPS = "/props"


SHORT_ANSWER = 4  # tokens
MAX_STOPS = 64
GENERATING = (Endpoint.CHAT, Endpoint.COMPLETIONS)
NATIVE_COMPLETIONS = (Endpoint.COMPLETION, Endpoint.INFILL)  # relayed as they are, so no window is kept to
LLAMA_SERVERS_OWN = tuple(each for each in Endpoint if not each.startswith("/v1/"))


@dataclass(frozen=True, slots=True)
class MultipartBody:
    """A multipart body, which is relayed as it came but for the model's name."""

    data: bytes
    content_type: str
    model: slice


@dataclass(frozen=True, slots=True)
class Request:
    """What is asked for, in the backends' own format."""

    endpoint: Endpoint
    body: Json
    estimated_tokens: float  # of the prompt, or of a batch's longest input
    _: KW_ONLY
    multipart: MultipartBody | None = None
    streams: bool = False  # the client reads the output as it comes
    holds: bool = False  # its dialect says nothing until the answer is whole
    thinks: bool = True  # false where the client has turned thinking off
    prefills: bool = False  # its last message is the start of the answer
    window: int | None = None  # the size to run the model with, on an engine that takes one
    output_room: int | None = None  # the most that this window can have left for the answer
    batch_size: int | None = None  # its inputs are sent so many at a time
    guards: bool = False  # what the answer says is checked too
    strict_format: bool = False  # an answer that breaks its schema is no use, whatever the body's `strict` says
    parses_calls: bool = False  # its dialect cannot say a call whose arguments are not a JSON object
    text_tools: frozenset[str] = frozenset()  # tools whose one argument, `input`, may come as bare text
    tool_aliases: Mapping[str, str] = field(default_factory=dict)  # other names that mean an offered tool

    @property
    def generates(self) -> bool:
        """It is for generated text, so its size is that of one prompt, which must fit a window."""
        return self.endpoint in GENERATING

    @property
    def takes_a_slot(self) -> bool:
        """It holds one of a model's slots for long enough to be worth a turn."""
        is_native = self.endpoint in NATIVE_COMPLETIONS
        return (self.generates or is_native) and (self.asked_output or SHORT_ANSWER) >= SHORT_ANSWER

    @property
    def is_guarded(self) -> bool:
        return self.guards and self.endpoint is Endpoint.CHAT

    @property
    def choices_asked(self) -> int:
        prompt = self.body.get("prompt")
        each = self.body.get("n")
        is_batch = not self.messages and isinstance(prompt, list) and bool(prompt) and type(prompt[0]) is not int
        return (len(self.body["prompt"]) if is_batch else 1) * (each if type(each) is int and each > 0 else 1)

    @property
    def total_tokens(self) -> float:
        """The estimated tokens of all its inputs, which is what a provider bills."""
        if self.multipart:
            return len(self.multipart.data) / AUDIO_BYTES_PER_TOKEN
        inputs = next(filter(None, map(self.body.get, ("prompt", "input", "documents", "texts"))), None)
        if self.messages or not isinstance(inputs, list) or type(inputs[0]) is int:
            return self.estimated_tokens
        return sum(value_tokens(self.body.get("query")) + longest_input([each]) for each in inputs)

    @property
    def messages(self) -> list[Message]:
        return self.body["messages"] if self.endpoint is Endpoint.CHAT else []

    @property
    def asked_output(self) -> int | None:
        limits = map(self.body.get, OUTPUT_LIMITS if self.generates else ())
        return next((limit for limit in limits if type(limit) is int and limit > 0), None)

    @property
    def wants_json(self) -> bool:
        wanted = self.body.get("response_format")
        is_format = isinstance(wanted, dict) and wanted.get("type") not in (None, "text")
        return is_format or bool(self.body.get("json_schema"))

    @property
    def has_media(self) -> bool:
        contents = (message.get("content") for message in self.messages)
        return any(any(map(is_media, parts)) for parts in contents if type(parts) is list)

    @property
    def prefill(self) -> str:
        """What the client itself began the answer with."""
        return text_of(self.messages[-1]) if self.messages and self.messages[-1]["role"] == "assistant" else ""

    @property
    def tools(self) -> dict[str, Json]:
        """The schema of each offered function's parameters, by its name."""
        functions = (section(tool, "function") for tool in self.body.get("tools") or () if isinstance(tool, dict))
        return {each["name"]: section(each, "parameters") for each in functions if isinstance(each.get("name"), str)}

    @property
    def tool_choice(self) -> ToolChoice:
        return tool_choice_of(self.body)

    @property
    def opening(self) -> tuple[int, float]:
        """A hash and the size of its instructions and tools, which many conversations share."""
        first = self.messages[:1]
        tools = self.body.get("tools")
        instructions = text_of(first[0]) if first and first[0]["role"] in INSTRUCTION_ROLES else ""
        size = text_tokens(instructions) + value_tokens(tools)
        return hash((instructions, size)), size

    @property
    def stops(self) -> list[str]:
        stop = self.body.get("stop")
        return [
            each for each in (stop if isinstance(stop, list) else [stop])[:MAX_STOPS] if each and isinstance(each, str)
        ]

    def with_fields(self, without: tuple[str, ...] = (), **fields: object) -> "Request":
        return replace(self, body={name: value for name, value in self.body.items() if name not in without} | fields)

    def with_messages(self, messages: list[Message]) -> "Request":
        body = {**self.body, "messages": messages}
        return replace(self, body=body, estimated_tokens=chat_size(body))

    def sample(self, size: int) -> str:
        """About so many characters, drawn evenly from the prompt."""
        said = [part for message in self.messages for part in (text_of(message), message.get("tool_calls"))]
        return sample_of([self.body.get("tools"), *said] if said else [self.body.get("prompt")], size)


def chat_size(body: Json) -> float:
    return value_tokens(body.get("tools")) + history_tokens(body["messages"])


def largest_limit(body: Json) -> int | None:
    """Where a request limits its output under several names, a backend may heed any of them."""
    return max((limit for limit in map(body.get, OUTPUT_LIMITS) if type(limit) is int and limit > 0), default=None)


def inputs_of(request: Request) -> list[object]:
    """Of a request for embeddings. A list of tokens is one input."""
    inputs = request.body["input"]
    return inputs if isinstance(inputs, list) and type(inputs[0]) is not int else [inputs]
