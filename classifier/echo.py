"""Sets aside text that an error merely repeats: the prompt, names, template source, links."""

import re

# Only a quote this near an end of a long text is worth a closer look.
_NEAR_AN_END = 2048

# Everything after one of these is the request, the model's output, or a list of names.
_LEAD_IN = re.compile(
    r"\b(?:(?:received|last read|got|near|in message|offending \w{1,12}|raw (?:output|input|text)|model output"
    r"|(?:request|original) body|(?:prompt|input|content|message|request) (?:was|preview|excerpt|text)"
    r"|(?:available|valid|known|loaded|supported|your) models(?: are)?|at pos \d{1,9}"
    r"|(?:invalid|unknown|unsupported|unrecognized|unexpected|missing|duplicate)"
    r" (?:\w{1,20} )?(?:role|tool\w{0,8}|function|name|value|type|content|message|field|model|argument)s?"
    r"|(?:parse|tokenize) (?:tools|prompt)|(?:model|tool|function) not (?:found|loaded))"
    r" ?:(?! ?-?\d| [+-]?(?:nan|inf)\b)|input_value=|received model group|you passed in)",
    re.IGNORECASE,
)
_NOISE = re.compile(
    r"in source:\n.*+\n *+\^"  # a template's line, with a caret under it
    r"|\{[%{][^{}]{0,400}+\}"
    r"|^ *+File \".*+(?:\n {4}.*+)?"  # a traceback's frame
    r"|https?://[^\s\"')]*+",
    re.MULTILINE,
)
_QUOTE = re.compile(
    r"(?!(?<=[\])])'s\b)"  # the apostrophe of messages[2]'s opens nothing
    r"""(?<![A-Za-z0-9])(?:'(?:[^']++|(?<=\w)'(?=[a-z]))*+(?:'|\Z)|"(?:[^"\\]++|\\.)*+"?|`[^`]*+`?)"""
    r"|“[^“”]*+”|„[^„“”]*+[“”]|「[^「」]*+」|«[^«»]*+»"
)
_REPORTS = re.compile(r"(?:error|exception|template|reason|failed|said|detail|message(?==)|desc)\W{1,4}\Z", re.I)
_LOAD_FAILED = re.compile(r"load (?:model )?\S{1,200}: \Z")
_PARAMETER = re.compile(
    r"\d{1,12}|max_\w{1,24}|n_\w{1,12}|inputs?|prompt|messages(?:\W\d{1,5}\W{1,2}role)?|model|role"
    r"|system|developer|user|assistant|tool|tool_calls|tool_use|tool_result"
)
_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./:-]*+")
_MODEL_ID = re.compile(r"[A-Za-z][-/:]\d{1,3}(?:\.\d)?[bBkK]\b|\.gguf")
_NAMED = re.compile(
    r"\b(model(?: name)?[= ](?!max_|n_ctx|context_(?:length|window)\b)|load |(?:tool|function)(?: name)? (?!tool_))"
    r"[A-Za-z0-9.]++[-/_](?:[\w/-]|\.(?=\w))++",
    re.IGNORECASE,
)


def leads_to_echo(text: str) -> bool:
    return _LEAD_IN.search(text) is not None


def without_echoes(text: str) -> str:
    text = _NOISE.sub(" ", text)
    if lead_in := _LEAD_IN.search(text):
        text = text[: lead_in.end()]
    return _QUOTE.sub(_unquoted, text)


def without_names(text: str) -> str:
    return _WORD.sub(lambda word: "§" if _MODEL_ID.search(word[0]) else word[0], _NAMED.sub(r"\1§", text))


def _unquoted(quote: re.Match[str]) -> str:
    """A quote is an echo, unless it names a parameter or reports another error."""
    if quote.start() > _NEAR_AN_END and quote.end() < len(quote.string) - _NEAR_AN_END:
        return "§"
    inner = quote[0].strip("'\"`")
    before = quote.string[max(0, quote.start() - 16) : quote.start()]
    reported = _REPORTS.search(before) and not before.rstrip().endswith(",")
    why_not_loaded = before.endswith(": ") and _LOAD_FAILED.search(
        quote.string, max(0, quote.start() - 220), quote.start()
    )
    whole = not before and quote.end() == len(quote.string)
    # oMLX has put one error where another expects the model's name.
    misplaced = before == "Model " and ": " in inner
    return inner if reported or why_not_loaded or whole or misplaced or _PARAMETER.fullmatch(inner) else "§"
