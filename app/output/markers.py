"""The markers and tokens of the model families, as their chat templates write them."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Thinking(NamedTuple):
    """An answer is `opener`, the reasoning, `closer`, then `lead` if the family has one, and the text."""

    family: str
    opener: str
    closer: str
    lead: str = ""

    @property
    def example(self) -> str:
        return f"{self.opener}They greet me, so I greet them.{self.closer}{self.lead}Hello."


class TurnEnd(NamedTuple):
    family: str
    token: str
    unless_after: tuple[str, ...] = ()  # text that makes it part of an example, or of other markup

    @property
    def example(self) -> str:
        return f"Hello.{self.token}"


THINKING = (
    Thinking("DeepSeek, Qwen, GLM, Kimi K2, MiniMax M2, Nemotron, OLMo, Phi-4, SmolLM3", "<think>", "</think>"),
    Thinking("gpt-oss", "<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant<|channel|>final<|message|>"),
    Thinking(
        "gpt-oss, with its role",
        "<|start|>assistant<|channel|>analysis<|message|>",
        "<|end|>",
        "<|start|>assistant<|channel|>final<|message|>",
    ),
    Thinking("Gemma 4", "<|channel>thought", "<channel|>"),
    Thinking("MedGemma", "<unused94>thought", "<unused95>"),
    Thinking("Magistral, Ministral", "[THINK]", "[/THINK]"),
    Thinking("Kimi VL, Kimi Dev", "◁think▷", "◁/think▷"),
    Thinking("Command A", "<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>"),
    Thinking("Seed-OSS", "<seed:think>", "</seed:think>"),
    Thinking("MiniMax M3", "<mm:think>", "</mm:think>"),
    Thinking("ERNIE 5.5", "<ernie:think>", "</ernie:think>"),
    Thinking("Apertus", "<|inner_prefix|>", "<|inner_suffix|>"),
    Thinking("EXAONE Deep", "<thought>", "</thought>"),
    Thinking("LongCat", "<longcat_think>", "</longcat_think>"),
)
# What opens the text of an answer that has no reasoning.
LEADS = ("<|channel|>final<|message|>", "<|START_TEXT|>", *dict.fromkeys(each.lead for each in THINKING if each.lead))

TURN_ENDS = (
    TurnEnd("Qwen, SmolLM, LFM2, Kimi and others on ChatML", "<|im_end|>", ("<|im_start|>",)),
    TurnEnd("Qwen, GLM, Phi, StarCoder", "<|endoftext|>"),
    TurnEnd("Gemma 1 to 3", "<end_of_turn>", ("<start_of_turn>",)),
    TurnEnd("Gemma 4", "<turn|>", ("<|turn>",)),
    TurnEnd("Gemma", "<eos>", ("<bos>",)),
    TurnEnd("Llama 3", "<|eot_id|>", ("<|start_header_id|>",)),
    TurnEnd("Llama 4", "<|eot|>", ("<|header_start|>",)),
    TurnEnd("Llama 3, Granite", "<|end_of_text|>", ("<|start_of_role|>",)),
    TurnEnd("Llama 2, Mistral, Zephyr", "</s>", ("<s>", "<s ", "<S>")),  # also struck-out HTML
    TurnEnd("Phi-3", "<|end|>", ("<|user|>",)),
    TurnEnd("gpt-oss", "<|return|>"),
    TurnEnd("GLM", "<|user|>", ("<|system|>",)),
    TurnEnd("DeepSeek", "<｜end▁of▁sentence｜>", ("<｜User｜>",)),
    TurnEnd("DeepSeek Coder", "<|EOT|>"),
    TurnEnd("Command R", "<|END_OF_TURN_TOKEN|>", ("<|START_OF_TURN_TOKEN|>",)),
    TurnEnd("Command A", "<|END_RESPONSE|>"),
    TurnEnd("Command A", "<|END_TEXT|>"),
    TurnEnd("OpenChat, Starling", "<|end_of_turn|>"),
    TurnEnd("ERNIE 4.5", "<|end_of_sentence|>"),
    TurnEnd("ERNIE 5.5", "<|ernie:im_end|>"),
    TurnEnd("Seed-OSS", "<seed:eos>", ("<seed:bos>",)),
    TurnEnd("Apertus", "<|assistant_end|>", ("<|assistant_start|>",)),
    TurnEnd("Hunyuan", "<|eos|>"),
    TurnEnd("EXAONE", "[|endofturn|]", ("[|user|]",)),
    TurnEnd("MiniMax M2", "[e~[", ("]~b]",)),
)
BY_TOKEN = {each.token: each for each in TURN_ENDS}
BY_OPENER = {each.opener: each for each in THINKING}
# Some templates write the opener themselves, so that only the closer is in the answer.
LONE_CLOSERS = tuple(dict.fromkeys(each.closer for each in THINKING if each.closer not in BY_TOKEN))
OPENINGS = (*BY_OPENER, *LEADS, *LONE_CLOSERS)

# A colon, emphasis or a tag that has just opened, or the line before in a list of tokens.
INTRODUCTION = re.compile(r"(?::\s*|(?:^|\s)[*_~]+|<\w+>\s*|\n<\|\w+\|>\n)\Z")
LOOKED_BACK = 32  # characters


def is_introduced(before: str) -> bool:
    """Whether this text shows the reader the marker that follows it."""
    return bool(INTRODUCTION.search(before[-LOOKED_BACK:]))


def starts_of(markers: Iterable[str]) -> frozenset[str]:
    """Every way for a text to end in the middle of one."""
    return frozenset(marker[:size] for marker in markers for size in range(1, len(marker)))
