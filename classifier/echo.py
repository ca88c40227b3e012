"""Sets aside the text in an error that is not the backend's own words.

- Echoes: the prompt, names, template source and links.
- Ids, hashes, paths and host names, which can spell "9Gb", "Oom" or "vram". A word goes if its form shows it to be one
  of these, or if the word before it says so. Amounts and error codes stay.
- The model's output. What a backend failed to parse was never sent to us, so it is known by its place: once an error
  speaks of parsing or of the output, whatever follows the next colon, quote or bracket may be output.
"""

import re

HIDDEN = "[…]"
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
    r"\d{1,12}|max_\w{1,24}|n_\w{1,12}|inputs?|prompt|messages(?:\W\d{1,5}\W{1,2}role)?|model|role|content"
    r"|system|developer|user|assistant|tool|tool_calls|tool_use|tool_result"
)
_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./:-]*+")
_MODEL_ID = re.compile(r"[A-Za-z][-/:]\d{1,3}(?:\.\d)?[bBkK]\b|\.gguf")
_NAMED = re.compile(
    r"\b(model(?: name)?[= ](?!max_|n_ctx|context_(?:length|window)\b)|load |(?:tool|function)(?: name)? (?!tool_))"
    r"[A-Za-z0-9.]++[-/_](?:[\w/-]|\.(?=\w))++",
    re.IGNORECASE,
)
_ID_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*+")
_PART = re.compile(r"[A-Za-z0-9]{6,}+")
_PREFIXED = re.compile(
    r"(?:call_|toolu_|tooluse_|fc_|rs_|chatcmpl-|cmpl-)(?!(?:id|ids|failed|error|timeout)\Z)"
    r"|(?:req|msg|resp|run|file|org|proj|user|sess|gen|trace)[-_](?=[a-z_-]*+[A-Z0-9])[\w-]{8}"
    r"|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-"
)
_MIXED = re.compile(r"[A-Za-z]\d++[A-Za-z]|\d[A-Za-z]++\d")
_DURATION = re.compile(r"(?:\d++(?:ms|[dhms]))++\d*+")
# A plain word after the label is the sentence going on: "id is missing", "tool call failed".
_LABELLED = re.compile(
    r"((?:(?i:(?<![a-z])(?<!input.)(?<!token.)(?:id|uuid|hash|digest|sha256))|(?<=[a-z])I[dD])(?: ?[:=#] ?| )"
    r"|(?i:\b(?:tool|function)[ _](?:call|use) ))"
    r"(?![A-Z]?[a-z]++(?![\w-]))(?!tool_|max_)[A-Za-z0-9][A-Za-z0-9_-]{5,}+"
)
# The routes of an API are no names: they say what is not supported.
_PATH = re.compile(r"(?<![^\s(=])(?:~?/(?!v\d/|api/)|[A-Z]:\\)(?:[\w.@+-]++[/\\])++(?:[\w@+-]|\.(?=\w))*+")
_HOST = re.compile(
    r"(?<![\w.-])(?:(?:[a-z0-9-]++\.(?=\w))++(?:local|lan|internal|net|com|io)(?![\w-]|\.\w)"
    r"|(?:(?<=tcp )|(?<=host )|(?<=to ))[a-z][a-z0-9.-]*+(?=:\d{2,5}\b))"
)
_ABOUT_OUTPUT = re.compile(
    # What fails to parse is the request if the error says so. A request's echoes can be searched for.
    r"(?<![a-z])(?:pars(?:e|ed|ing)|decod(?:e|ing)(?= (?:json|tool|output|response))|extract(?:ing)?|unmarshal\w{0,4})"
    r"(?![a-z])(?! (?:the )?(?:messages|tools|grammar|request|prompt|schema|(?:chat )?template|url)\b)"
    r"|parser (?:error|failed)|(?:parse|parsing|syntax|jsondecode|harmony) ?error"
    r"|(?:invalid|malformed|incomplete|not valid|bad) "
    r"(?:json(?! header)|xml|diff|character|(?:tool|function)[ _]call|output)"
    r"|unexpected (?:\w{1,10} )?(?:tokens?|content|text|character|output)|unknown (?:channel|recipient)"
    r"|accepting piece|last read|input_value|failed_generation|\braw(?= ?[=:])"
    r"|(?:model|raw|generated|partial)(?:'s)? (?:output|response|text|content)(?! tokens)"
    r"|model (?:produced|generated|said|returned|wrote)|\b(?:output|completion|generation) was\b"
    r"|\b(?:output|content|text)(?=: |=)",
    re.IGNORECASE,
)
_OPENING = re.compile(r"""[:=] ?|(?=[\n"`{\[<“])|(?<!\w)(?=')""")
_MARKUP = re.compile(r"<\|\w|</?(?:tool_call|think|function|parameter)\b|\[TOOL_CALLS\]")
_FRAMES = re.compile(
    r'^ *+File ".*+(?:\n {4}.*+){0,8}', re.MULTILINE
)  # of a traceback, whose code may speak of parsing
_QUOTED_SPAN = re.compile(r"""(?<!\w)['"`“].*['"`”]""", re.DOTALL)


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


def without_ids(text: str) -> str:
    text = _HOST.sub("§", _PATH.sub("§", _LABELLED.sub(r"\1§", text)))
    return _ID_WORD.sub(lambda word: "§" if _PREFIXED.match(word[0]) else _PART.sub(_unless_random, word[0]), text)


def _unless_random(part: re.Match[str]) -> str:
    """Words and amounts change between letters and digits once at most: float16, 1024MiB."""
    return "§" if _MIXED.search(part[0]) and not _DURATION.fullmatch(part[0]) else part[0]


def speaks_of_output(text: str) -> bool:
    return bool(_ABOUT_OUTPUT.search(text) or _MARKUP.search(text))


def without_output(message: str, mark: str) -> str:
    """The backend's own words, with `mark` wherever output may have stood."""
    if markup := _MARKUP.search(message):
        message = message[: markup.start()] + mark
    bare = _FRAMES.sub(lambda frame: " " * len(frame[0]), message)
    about = _ABOUT_OUTPUT.search(bare)
    if about is None:
        return message
    before = _FRAMES.sub("", message[: about.start()])
    before = _QUOTED_SPAN.sub(mark, before)  # as in: "…" is not valid JSON
    if quote := re.search(r"""(?<!\w)['"`“]""", before):  # the words that matched are themselves quoted
        return before[: quote.start()] + mark
    opening = _OPENING.search(message, about.end())
    return before + (message[about.start() : opening.end()] + mark if opening else message[about.start() :])
