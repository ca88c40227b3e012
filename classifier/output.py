"""Finds where an error quotes the model's output.

Output that a backend failed to parse was never sent to us, so it cannot be searched for. It is known by its place:
once an error speaks of parsing or of the output, whatever follows the next colon, quote or bracket may be output.
"""

import re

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
_QUOTE = re.compile(r"""(?<!\w)['"`“].*['"`”]""", re.DOTALL)


def speaks_of_output(text: str) -> bool:
    return bool(_ABOUT_OUTPUT.search(text) or _MARKUP.search(text))


def without_output(message: str, mark: str) -> str:
    """The backend's own words, with `mark` wherever output may have stood."""
    if markup := _MARKUP.search(message):
        message = message[: markup.start()] + mark
    about = _ABOUT_OUTPUT.search(message)
    if about is None:
        return message
    before = _QUOTE.sub(mark, message[: about.start()])  # as in: "…" is not valid JSON
    if quote := re.search(r"""(?<!\w)['"`“]""", before):  # the words that matched are themselves quoted
        return before[: quote.start()] + mark
    opening = _OPENING.search(message, about.end())
    return before + (message[about.start() : opening.end()] + mark if opening else message[about.start() :])
