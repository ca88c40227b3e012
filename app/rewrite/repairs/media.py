"""Media that a box cannot take becomes a note, unless it is in the user's latest message."""

import re

from app.rewrite import fingerprint
from classifier.refusals import Refusal
from engines.chat.json import section
from engines.chat.labels import label_of, unmerged
from engines.chat.messages import Message, is_media, parts_of, text_of, text_part
from engines.chat.request import Request

KINDS = {"image_url": "image", "image": "image", "input_audio": "audio", "audio_url": "audio"}
KINDS |= {"video_url": "video", "video": "video", "file": "file"}
NOUNS = {"image": "An image", "audio": "A recording", "video": "A video", "file": "A file"}
NAMED_AS = {
    "image": r"image|vision|multi-?modal",
    "audio": r"audio|either text or image_url",
    "video": r"video",
    "file": r"\bfile\b|\bpdf|document|either text or image_url",
}
ANY = "any"
URL_START = re.compile(r"data:[\w/+.-]{0,100};|\w{1,10}:")
# How pi and opencode, whose tool messages hold only text, pass on what a tool returned.
FROM_A_TOOL = re.compile(r"Attached (?:image\(s\)|images?|media) from tool result")


def kinds_refused(refusal: Refusal, request: Request) -> list[str]:
    """A refusal that names no kind is of those that few servers know."""
    present = sorted({kind for message in request.messages for part in parts_of(message) if (kind := _kind(part))})
    said = re.sub(r"(?:supported values|allowed values|expected one of).*|(?<=text or )image_url", "", refusal.text)
    named = [kind for kind in present if re.search(NAMED_AS[kind], said)]
    return named or [kind for kind in present if kind != "image"]


def without_media(request: Request, kind: str) -> Request | None:
    """None where the question itself holds some: an answer without it would be a pretence."""
    if not request.has_media:
        return request
    asked = _parts_of_the_question(request.messages)
    return None if any(_kind(part) == kind for part in asked) else _with_notes(request, kind, asked)


def without_earlier_media(request: Request, _: str) -> Request:
    return _with_notes(request, ANY, _parts_of_the_question(request.messages))


def _with_notes(request: Request, kind: str, spared: list[object]) -> Request:
    kept = set(map(id, spared))

    def noted(part: object) -> object:
        its = _kind(part)
        return text_part(_note(part, its)) if its and kind in (its, ANY) and id(part) not in kept else part

    messages = [
        {**each, "content": list(map(noted, each["content"]))} if isinstance(each.get("content"), list) else each
        for each in request.messages
    ]
    return request.with_messages(messages)


def _note(part: object, kind: str) -> str:
    is_pdf = isinstance(part, dict) and str(section(part, "file").get("file_data")).startswith("data:application/pdf")
    return f"[{'A PDF' if is_pdf else NOUNS[kind]} was left out here, as this model could not take it.]"


def _kind(part: object) -> str | None:
    return KINDS.get(str(part.get("type"))) if isinstance(part, dict) and is_media(part) else None


def _parts_of_the_question(messages: list[Message]) -> list[object]:
    """Of the user's latest message, which is not one that only carries a tool's result."""
    for message in reversed(messages):
        if message["role"] == "user":
            own = [each for each in unmerged(message) if not label_of(each) and not FROM_A_TOOL.match(text_of(each))]
            if own:
                return [part for each in own for part in parts_of(each)]
    return []


def evidence(request: Request, kind: str, refusal: Refusal | None) -> set[str]:
    """The shapes of its parts of this kind. One malformed part does not show that the model takes no others."""
    parts = (part for message in request.messages for part in parts_of(message) if _kind(part) == kind)
    return {fingerprint.digest(part["type"], _shape({**part, "cache_control": None})) for part in parts}


def _shape(value: object) -> object:
    """Its fields and their types, and how a URL begins, such as `data:image/png;`."""
    if isinstance(value, dict):
        return {name: _shape(each) for name, each in value.items() if each is not None}
    start = URL_START.match(value) if isinstance(value, str) else None
    return start[0] if start else type(value).__name__
