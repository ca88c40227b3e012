"""Fuzzing harnesses. Each has SEEDS, a `check` that raises on a fault, and a `mutate` that keeps the structure."""

HARNESSES = ("envelopes", "sse", "messages", "responses", "chat", "multipart", "text_calls", "mending")
