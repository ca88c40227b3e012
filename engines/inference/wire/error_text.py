"""oMLX announces an abort as model text, `\\n\\n[Error: …]`, just before the error event."""

MARKER = "[Error: "
OPENINGS = sorted({lead[:n] for lead in (f"\n\n{MARKER}", MARKER) for n in range(1, len(lead))}, key=len, reverse=True)
LAST_CHARACTERS = frozenset(opening[-1] for opening in OPENINGS)
MAX_UNCLOSED = 1000


def may_announce_an_error(text: str) -> bool:
    return "[" in text or "\n" in text


def trusted_length(text: str) -> int:
    """How much of the newest text is surely the model's. Only what comes next can clear the rest."""
    start = text.rfind(MARKER)
    if start >= 0 and _may_be_the_last_word(text[start:]):
        return len(text[:start].removesuffix("\n\n"))
    if text[-1:] in LAST_CHARACTERS:
        return len(text) - next((len(opening) for opening in OPENINGS if text.endswith(opening)), 0)
    return len(text)


def _may_be_the_last_word(tail: str) -> bool:
    depth = tail.count("[") - tail.count("]")
    if depth > 0 and len(tail) < MAX_UNCLOSED:
        return True
    return tail.endswith("]") and len(tail) < 64 * MAX_UNCLOSED
