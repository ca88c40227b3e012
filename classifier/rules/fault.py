"""Whose fault it is. What names a part of the request is the client's, and what names the engine's is the engine's."""

from classifier import words as w
from classifier.evidence import both, coded, either, mentions, names, never, says, status
from classifier.rules.rule import CONSTRUCTED, Example, Rule
from classifier.verdict import Cause, Reason

RULES = (
    Rule(
        "bad-key",
        Reason.AUTH,
        why="The key is wrong or missing, or lacks permission.",
        holds=either(names(w.BAD_KEY), says(w.KEY, w.WRONG), coded("api key")),
        catches=Example(401, "Invalid API Key", "captured: llama-server b9222"),
        near_miss=Example(400, "Metadata key limit exceeded", CONSTRUCTED),
    ),
    Rule(
        "role-order",
        Reason.FORMAT_ERROR,
        Cause.ROLE_ORDER,
        why="The order or kind of roles is refused, which another arrangement may cure.",
        holds=says(w.ROLE_ORDER),
        catches=Example(
            400, "Cannot have 2 or more assistant messages at the end of the list.", "captured: llama-server b9222"
        ),
        near_miss=Example(
            200, "Unknown role: assistantassistant", "reported: https://github.com/tenstorrent/vllm/issues/386"
        ),
    ),
    Rule(
        "engine-exception",
        Reason.SERVER_ERROR,
        why="A runtime's own words show a crash, whatever the status, unless a template or a validator speaks.",
        holds=both(
            says(w.EXCEPTION),
            never(
                mentions(w.TEMPLATE),
                says(w.REQUEST_PART, w.ILL_FORMED, unless=w.EXCEPTION),
                says(w.MODEL, w.ABSENT),
                says(f"{w.TIMED_OUT}|{w.DISCONNECTED}|{w.BUSY}"),
                coded("field validation"),
                status(401, 403, 413, 429, 503),
            ),
        ),
        catches=Example(400, "Already borrowed", "reported: https://github.com/vllm-project/vllm/pull/30264"),
        near_miss=Example(400, "Chat template error: 'list' object has no attribute 'strip'", CONSTRUCTED),
    ),
    Rule(
        "malformed",
        Reason.FORMAT_ERROR,
        why="A request that cannot be parsed will fail again, even if the status is 500.",
        holds=both(says(w.UNPARSED), never(says(w.CRASHED), status(502))),
        catches=Example(
            500,
            'Failed to parse messages: Missing \'role\' in message: {"content":"hi"}',
            "captured: llama-server b9222",
        ),
        near_miss=Example(
            None,
            "XML syntax error on line 8: element <function> closed by </parameter>",
            "reported: https://github.com/continuedev/continue/issues/12680",
        ),
    ),
    Rule(
        "model-loading",
        Reason.OVERLOADED,
        Cause.MODEL_LOADING,
        why="The model or the server is starting, and will answer soon.",
        holds=both(names(w.LOADING), never(says(f"fail|{w.LOAD_ERROR}"))),
        catches=Example(503, "Loading model", "captured: llama-server b9222"),
        near_miss=Example(500, "error loading model: bad magic", CONSTRUCTED),
    ),
    Rule(
        "timed-out",
        Reason.TIMEOUT,
        why="Something upstream ran out of time.",
        holds=both(names(w.TIMED_OUT), never(status(400, 422, 429), says(w.QUEUE))),
        catches=Example(
            500,
            "timed out waiting for llama runner to start - progress 0.00 - ",
            "reported: https://github.com/ollama/ollama/issues/8470",
        ),
        near_miss=Example(400, "timeout must be a positive number", CONSTRUCTED),
    ),
    Rule(
        "crashed",
        Reason.SERVER_ERROR,
        why="The engine died or the model failed to load, whatever the status.",
        holds=both(says(w.CRASHED), never(both(status(404), says(f"{w.ABSENT}|no such file")), says(w.UNSUPPORTED))),
        catches=Example(
            400,
            "The model has crashed without additional information. (Exit code: 18446744072635812000)",
            "reported: https://github.com/lmstudio-ai/lmstudio-bug-tracker/issues/1347",
        ),
        near_miss=Example(404, "Failed to load model 'x': model not found", CONSTRUCTED),
    ),
    Rule(
        "engine-stopped",
        Reason.SERVER_ERROR,
        why="A dead thread, or a model that hung or was unloaded under the request, is the engine's fault.",
        holds=says(w.STOPPED),
        catches=Example(404, "generation thread died", "source: mlx-lm 0.32.2, mlx_lm/server.py"),
        near_miss=Example(400, "model is not loaded", "captured: llama-server b9222"),
    ),
    Rule(
        "no-such-model",
        Reason.MODEL_NOT_FOUND,
        why="The model is unknown, retired or not loaded, so only another target can answer.",
        holds=either(
            coded("(?:model|deployment) not (?:found|exist)|(?:invalid|unknown) model"),
            says(f"{w.MODEL}|alias|preset", w.ABSENT, unless="vision|mmproj|parameter|attribute"),
        ),
        catches=Example(404, "model 'nope' not found", "captured: ollama 0.24.0"),
        near_miss=Example(
            404,
            "Response state not found for previous_response_id. It may have been deleted, evicted, or lost after "
            "restart.",
            "captured: oMLX 0.4.5.dev1 (c9dc68d) on the MLX CPU backend",
        ),
    ),
    Rule(
        "unsupported",
        Reason.UNSUPPORTED,
        why="A 501, or a missing feature or modality, is a lack that another target may not have.",
        holds=either(names(w.UNSUPPORTED), says(w.MODALITY, w.LEFT_OUT), status(501)),
        catches=Example(400, '"smol" does not support thinking', "captured: ollama 0.24.0"),
        near_miss=Example(
            500,
            "failed to encode response: json: unsupported value: NaN",
            "reported: https://github.com/hang-in/seCall/issues/5",
        ),
    ),
    Rule(
        "template-refused",
        Reason.FORMAT_ERROR,
        why="A template, a grammar or a field's validator refused the request.",
        holds=either(says(w.TEMPLATE), coded("field validation")),
        catches=Example(
            400,
            'Error rendering prompt with jinja template: "Cannot pass both content and thinking in an assistant '
            'message with tool calls! Put the analysis message in one or the other, but not both.".\n\nThis is '
            "usually an issue with the model's prompt template. If you are using a popular model, you can try to "
            "search the model under lmstudio-community, which will have fixed prompt templates. If you cannot "
            "find one, you are welcome to post this issue to our discord or issue tracker on GitHub. "
            "Alternatively, if you know how to write jinja templates, you can override the prompt template in My "
            "Models > model settings > Prompt Template.",
            "reported: https://github.com/lmstudio-ai/lmstudio-bug-tracker/issues/842",
        ),
        near_miss=Example(500, "Unexpected empty grammar stack after accepting piece: }", CONSTRUCTED),
    ),
    Rule(
        "busy",
        Reason.OVERLOADED,
        Cause.BUSY,
        why="An overload, a full queue, no free slot and a model being evicted all pass with time.",
        holds=either(names(w.BUSY), says(w.QUEUE, f"{w.SHORT}|{w.TIMED_OUT}")),
        catches=Example(503, "no slot available", "captured: llama-server b9222"),
        near_miss=Example(
            400,
            "n_cmpl cannot be greater than the number of slots, please increase -np",
            "captured: llama-server b9222",
        ),
    ),
    Rule(
        "upstream-gone",
        Reason.CONNECTION,
        why="A proxy in between lost its own upstream.",
        holds=says(w.DISCONNECTED),
        catches=Example(
            500,
            "litellm.APIConnectionError: OllamaException - [Errno 111] Connection refused",
            "reported: https://github.com/crewAIInc/crewAI/issues/2549",
        ),
        near_miss=Example(400, "unexpected EOF", "captured: ollama 0.24.0"),
    ),
    Rule(
        "field-refused",
        Reason.FORMAT_ERROR,
        why="Engines answer 500 to whatever their request parser throws, so one that calls a field invalid blames"
        " the request.",
        holds=both(says(w.REQUEST_PART, w.ILL_FORMED, unless=w.ENGINE_PART), status(None, 500)),
        catches=Example(
            500,
            "Tool call id was call_49c89af0 but must be a-z, A-Z, 0-9, with a length of 9",
            "reported: https://github.com/jundot/omlx/pull/1997",
        ),
        near_miss=Example(
            None,
            "Invalid diff: now finding less tool calls!",
            "reported: https://github.com/openclaw/openclaw/issues/35347",
        ),
    ),
    Rule(
        "memory-named",
        Reason.OVERLOADED,
        Cause.MEMORY_CEILING,
        why='No list holds every way to say "not enough", and an error seldom names memory for another reason.',
        holds=says(w.MEMORY, unless=f"{w.NOT_A_SHORTAGE}|{w.ILL_FORMED}"),
        catches=Example(500, "The worker could not get the memory that it asked for", CONSTRUCTED),
        near_miss=Example(400, "The memory tool requires a beta header", CONSTRUCTED),
    ),
    Rule(
        "come-back-later",
        Reason.OVERLOADED,
        Cause.BUSY,
        why="A 400 or 409 that only says to try later finds no fault in the request.",
        holds=both(mentions(w.FOR_NOW), status(400, 409), never(says(w.ILL_FORMED))),
        catches=Example(409, "Not now, please try again later", CONSTRUCTED),
        near_miss=Example(400, "Invalid request, please try again later", CONSTRUCTED),
    ),
    Rule(
        "engine-internals",
        Reason.SERVER_ERROR,
        why="An error from the code that runs the model is the engine's, if it calls no field of the request invalid.",
        holds=both(
            says(w.ENGINE_CODE),
            never(says(w.REQUEST_PART, w.ILL_FORMED), status(401, 403, 413, 429, 503)),
        ),
        catches=Example(
            400, "received prediction-error", "reported: https://github.com/lmstudio-ai/lmstudio-bug-tracker/issues/407"
        ),
        near_miss=Example(400, "Generation failed: temperature must be positive", CONSTRUCTED),
    ),
)
