"""The box is short of memory. These come first, because such errors often read like an overflow."""

from classifier import overflow, quantities
from classifier import words as w
from classifier.evidence import both, coded, either, mentions, never, says, status
from classifier.rules.rule import CONSTRUCTED, Example, Rule
from classifier.verdict import Cause, Reason

POOL_IS_FULL = "kv-pool-full"
_NOT_MEMORY_SIZES = (
    rf"{w.DISK}|\bbody|payload|upload|\bfile|image|attachment|request size"
    r"|warming up|is (?:still |currently )?loading"
)

RULES = (
    Rule(
        "memory-code",
        Reason.OVERLOADED,
        Cause.MEMORY_CEILING,
        why="A code or type that names memory is the engine's own diagnosis, whatever the message says.",
        holds=coded(
            rf"memory(?! access)|\bvram|\bkv\b|watermark|headroom|prefill (?:capacity|limit)|{w.ALLOCATION_FAILED}"
        ),
        catches=Example(
            400,
            "oMLX prefill memory guard rejected this prompt: Prefill would require ~705.35 MB peak (current "
            "524.39 MB + KV+SDPA 180.96 MB) but dynamic ceiling is 645.12 MB. Raise custom_ceiling_bytes in admin"
            " Memory settings (currently pinned at 645.12 MB), or reduce context length. To continue, set Memory "
            "Guard to aggressive, raise the custom memory guard ceiling, free system memory, or compact/reduce "
            "context.",
            "captured: oMLX 0.4.5.dev1 (c9dc68d) on the MLX CPU backend",
            code="prefill_memory_exceeded",
        ),
        near_miss=Example(500, "Refused.", CONSTRUCTED, code="illegal_memory_access"),
    ),
    Rule(
        "memory-short",
        Reason.OVERLOADED,
        Cause.MEMORY_CEILING,
        why="Memory beside a word for running out of it is a shortage on the box.",
        holds=says(w.MEMORY, f"{w.SHORT}|{w.STRAINED}", unless=w.NOT_A_SHORTAGE),
        catches=Example(None, "Memory limit exceeded during prefill", "source: jundot/omlx@c9dc68d:omlx/scheduler.py"),
        near_miss=Example(500, "CUDA error: an illegal memory access was encountered", CONSTRUCTED),
    ),
    Rule(
        "hardware-too-small",
        Reason.OVERLOADED,
        Cause.MEMORY_CEILING,
        why="What does not fit a GPU or a machine lacks memory, even where memory is not named.",
        holds=either(
            says(w.HARDWARE, r"too (?:large|big|long) for|(?:not|n't) fit|can (?:hold|fit|spare)|room for"),
            says(w.HARDWARE, w.FAILED, r"(?:full|whole|entire) model|all (?:\w{1,5} )?layers"),
            says(r"^(?:the )?model (?:§ )?(?:does not|doesn't|cannot|will not|would not) fit", unless=w.CONTEXT),
            says(
                r"(?:^|: )(?:the |this |requested )?model (?:§ )?(?:is )?too (?:big|large|heavy)",
                unless=f"{w.CONTEXT}|{w.DISK}|name|upload",
            ),
        ),
        catches=Example(
            400,
            "model does not fit the supplied per-node budgets",
            "reported: https://github.com/jundot/omlx/issues/2710",
        ),
        near_miss=Example(400, "The conversation is too large for the model", CONSTRUCTED),
    ),
    Rule(
        "allocation-failed",
        Reason.OVERLOADED,
        Cause.MEMORY_CEILING,
        why="A failed allocation, an oversized GPU buffer, an OOM kill and a prefill guard all mean a lack of memory.",
        holds=either(says(w.ALLOCATION_FAILED), says(w.ALLOCATE, w.FAILED, "buffer|gpu|cache|tensor")),
        catches=Example(
            400,
            "error loading model: unable to allocate Vulkan0 buffer",
            "reported: https://github.com/lmstudio-ai/lmstudio-bug-tracker/issues/698",
        ),
        near_miss=Example(500, "model name=broken failed to load", "captured: llama-server b9222"),
    ),
    Rule(
        "memory-sizes",
        Reason.OVERLOADED,
        Cause.MEMORY_CEILING,
        why="A need in MB, GB or fields such as `needed_bytes` is memory, unless it measures a body, a file or a disk.",
        holds=either(
            says(
                w.SIZE,
                r"requir|\bneed|peak|ceiling|usage|available|\bfree\b|headroom|prefill|weights|gpu|metal|projected|buffer|需要",
                unless=_NOT_MEMORY_SIZES,
            ),
            # In any language: no request is gigabytes long.
            both(says(w.GIGABYTES, unless=_NOT_MEMORY_SIZES), never(overflow.FIRM, status(413))),
            says(r"\d bytes", r"prefill|peak|ceiling|\bkv\b|weights|\bneeds \d", unless=_NOT_MEMORY_SIZES),
            both(lambda evidence: all(quantities.byte_fields(evidence.fields)), never(says(w.BODY))),
        ),
        catches=Example(
            500,
            "model requires 20.4 GiB but only 11.3 GiB are available (after 512.0 MiB overhead)",
            "reported: https://github.com/ollama/ollama/issues/17246",
        ),
        near_miss=Example(507, "No space left on device: need 4 GB, 1 GB available", CONSTRUCTED),
    ),
    Rule(
        POOL_IS_FULL,
        Reason.OVERLOADED,
        Cause.MEMORY_CEILING,
        why="Requests share the KV cache, so a full one does not show that this request is too long.",
        holds=both(
            # llama-server words a full shared pool like an overflow, but with no counts and no code.
            either(
                says(w.KV_POOL, rf"{w.SHORT}|free space|slot|only \d|preempt|to create|enough"),
                says("context size has been exceeded"),
            ),
            never(overflow.PROVEN),
        ),
        catches=Example(500, "Context size has been exceeded.", "captured: llama-server b9222"),
        near_miss=Example(
            400,
            "the request exceeds the available context size. try increasing the context size or enable context shift",
            "captured: llama-server b6191",
        ),
    ),
    Rule(
        "memory-advice",
        Reason.OVERLOADED,
        Cause.MEMORY_CEILING,
        why="Advice to free memory gives the cause away, unless counts or a code prove an overflow.",
        holds=both(
            mentions(
                r"free (?:up )?(?:\w{1,8} )?(?:memory|v?ram)|memory guard|close other app|process memory|释放[内显]存"
            ),
            never(overflow.PROVEN),
        ),
        catches=Example(400, "Prompt too long. Close other apps and retry.", CONSTRUCTED),
        near_miss=Example(
            400,
            "Prompt too long: 9031 tokens exceeds max context window of 8192 tokens. Close other apps to raise it.",
            CONSTRUCTED,
        ),
    ),
    Rule(
        "memory-hinted",
        Reason.OVERLOADED,
        Cause.MEMORY_CEILING,
        why="A weak overflow, or advice to reduce the context, beside a word such as prefill or ceiling comes "
        "from a memory guard.",
        holds=both(
            either(overflow.WEAK, mentions(w.SMALLER_CONTEXT)),
            either(says(w.MEMORY, unless=w.NOT_A_SHORTAGE), says(w.MEMORY_HINT, unless=w.OTHER_LIMITS)),
            never(overflow.FIRM, says(f"{w.PER_TIME}|{w.TIMED_OUT}|{w.UNSUPPORTED}")),
        ),
        catches=Example(400, "Context too large for the current ceiling. Reduce context length.", CONSTRUCTED),
        near_miss=Example(
            400, "Prefill rejected: prompt of 140000 tokens exceeds the model's context length of 131072", CONSTRUCTED
        ),
    ),
)
