"""The prompt, the output limit or the body is too large. Counts are believed before codes, and codes before words."""

from classifier import overflow
from classifier import words as w
from classifier.evidence import both, either, mentions, names, says
from classifier.rules.rule import CONSTRUCTED, Example, Rule
from classifier.verdict import Cause, Reason

RULES = (
    Rule(
        "output-cut-short",
        Reason.FORMAT_ERROR,
        why="An output limit too small to finish is the client's setting, and a shorter prompt would not help.",
        holds=says(w.OUTPUT, "could not finish|truncated|cut off"),
        catches=Example(
            400,
            "Could not finish the message because max_tokens or model output limit was reached.",
            "reported: https://github.com/decolua/9router/issues/972",
        ),
        near_miss=Example(
            400,
            "max_tokens exceeds server limit (32768)",
            "reported: https://github.com/NousResearch/hermes-agent/issues/51773",
        ),
    ),
    Rule(
        "batch-too-small",
        Reason.UNSUPPORTED,
        why="An input larger than the physical batch meets a setting of the server, not the window.",
        holds=both(mentions("physical batch|ubatch"), says(w.EXCEEDS)),
        catches=Example(
            500,
            "input (201 tokens) is too large to process. increase the physical batch size (current batch size: 64)",
            "captured: llama-server b9222",
        ),
        near_miss=Example(
            400, "the input length exceeds the context length", "source: ollama/ollama@fb3076099:server/routes.go"
        ),
    ),
    Rule(
        "output-counts",
        Reason.CONTEXT_OVERFLOW,
        Cause.OUTPUT_BUDGET,
        why="The counts show that the prompt fits and the requested output does not.",
        holds=both(overflow.only_output_overflows, overflow.ABOUT_TOKENS, overflow.POSSIBLE),
        catches=Example(
            400,
            "max_tokens=8192 exceeds available_tokens=2768 for input_tokens=30000 and context_limit=32768",
            "source: jundot/omlx@00fe151:omlx/server.py",
        ),
        near_miss=Example(
            400,
            "Prompt too long: 9031 tokens exceeds max context window of 8192 tokens",
            "captured: oMLX 0.4.5.dev1 (c9dc68d) on the MLX CPU backend",
        ),
    ),
    Rule(
        "prompt-counts",
        Reason.CONTEXT_OVERFLOW,
        why="The counts show that the prompt alone fills the window.",
        holds=both(overflow.COUNTED, overflow.POSSIBLE),
        catches=Example(
            400,
            "Prompt too long: 9031 tokens exceeds max context window of 8192 tokens",
            "captured: oMLX 0.4.5.dev1 (c9dc68d) on the MLX CPU backend",
        ),
        near_miss=Example(
            400,
            "max_tokens=8192 exceeds available_tokens=2768 for input_tokens=30000 and context_limit=32768",
            "source: jundot/omlx@00fe151:omlx/server.py",
        ),
    ),
    Rule(
        "prompt-fits",
        Reason.CONTEXT_OVERFLOW,
        Cause.OUTPUT_BUDGET,
        why="An overflow whose own counts put the prompt under three quarters of the window is about the output.",
        holds=both(overflow.prompt_clearly_fits, overflow.WORDED, overflow.POSSIBLE),
        catches=Example(
            400,
            "Prompt has 2000 tokens and you asked for 8000 more, which exceeds the context length of 8192",
            CONSTRUCTED,
        ),
        near_miss=Example(
            400,
            "The input (263000 tokens) is longer than the model's context length (262144 tokens).",
            "reported: https://github.com/openclaw/openclaw/issues/129352",
        ),
    ),
    Rule(
        "no-room-left",
        Reason.CONTEXT_OVERFLOW,
        why="The prompt leaves no room for any output, which vLLM reports as a negative limit.",
        holds=both(
            either(
                mentions(r"max tokens must be at least 1, got -\d"),
                says("leaves no|context shift(?:ing)? is (?:disabled|off)"),
            ),
            overflow.POSSIBLE,
        ),
        catches=Example(
            400,
            "max_tokens must be at least 1, got -186.",
            "reported: https://github.com/vllm-project/vllm/issues/4667",
        ),
        near_miss=Example(400, "max_tokens must be at least 1, got 0.", CONSTRUCTED),
    ),
    Rule(
        "output-too-large",
        Reason.CONTEXT_OVERFLOW,
        Cause.OUTPUT_BUDGET,
        why="The output limit is called too large, so lowering it cures the request.",
        holds=both(
            says(
                w.OUTPUT,
                rf"{w.EXCEEDS}|range|at most|between|\[\d, ?\d|范围|maximum value|tokens > \d",
                unless=rf"{w.SETTING}|(?:must|should) be greater|budget tokens|tokens in request"
                r"|exceeds? (?:the )?max tokens",
            ),
            overflow.POSSIBLE,
        ),
        catches=Example(
            400,
            "The maximum tokens you requested exceeds the model limit of 32768",
            "reported: https://github.com/charmbracelet/crush/issues/946",
        ),
        near_miss=Example(
            400,
            "`max_tokens` must be greater than `thinking.budget_tokens`. Please consult our documentation at http"
            "s://docs.claude.com/en/docs/build-with-claude/extended-thinking#max-tokens-and-context-window-size",
            "reported: https://github.com/router-for-me/CLIProxyAPI/issues/413",
        ),
    ),
    Rule(
        "overflow-code",
        Reason.CONTEXT_OVERFLOW,
        why="A code such as `context_length_exceeded` states an overflow.",
        holds=both(overflow.CODED, overflow.POSSIBLE),
        catches=Example(
            413,
            "Request body too large for gpt-4o model. Max size: 8000 tokens.",
            "reported: https://github.com/eslint/tsc-meetings/pull/593",
            code="tokens_limit_reached",
        ),
        near_miss=Example(
            400,
            "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with "
            "length 325 instead.",
            "reported: https://github.com/vishalmysore/Tools4AI/issues/16",
            code="array_above_max_length",
        ),
    ),
    Rule(
        "overflow-words",
        Reason.CONTEXT_OVERFLOW,
        why="The words say that the prompt has too many tokens, or is too long for the context.",
        holds=both(overflow.WORDED, overflow.POSSIBLE),
        catches=Example(
            400,
            "the request exceeds the available context size. try increasing the context size or enable context shift",
            "captured: llama-server b6191",
        ),
        near_miss=Example(
            400,
            "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with "
            "length 325 instead.",
            "reported: https://github.com/vishalmysore/Tools4AI/issues/16",
        ),
    ),
    Rule(
        "too-many-bytes",
        Reason.PAYLOAD_TOO_LARGE,
        why="A body, file, image or string of a million characters is over a cap in bytes, which is no window.",
        holds=either(
            names(r"(?:request|payload|entity|content|body) (?:is )?too (?:large|big)"),
            says(
                w.BODY,
                w.EXCEEDS,
                r"size|large|big|bytes|\d ?[kmg]i?b|[^\x00-\x7f§]",
                unless=f"pixel|dimension|schema|grammar|{w.DISK}|{w.REPLY}",
            ),
            # A cap of a million characters guards the transport. A small one is a field's format.
            both(says("string", w.EXCEEDS), says(r"max(?:imum)? length (?:of )?\d{7}")),
        ),
        catches=Example(
            413,
            "Request body exceeds the maximum allowed size of 536870912 bytes.",
            "source: jundot/omlx@01b23b1:omlx/api/body_limit.py",
        ),
        near_miss=Example(
            400,
            "String too long. Expected a string with maximum length 64, but got a string with length 70",
            CONSTRUCTED,
        ),
    ),
)
