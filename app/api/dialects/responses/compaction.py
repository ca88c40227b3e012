"""The client's own compaction: the model writes a summary, which the client keeps in an item that it never reads."""

from app.api.body import required
from app.api.dialects.fields import unsupported
from engines.chat.answer import new_id
from engines.chat.json import Json

MARK = "failwise-summary:"
ASK = (
    "This conversation is about to be replaced by your summary of it. Write that summary now: the task, what has been "
    "done and found, the decisions made, exact names and paths, and what is left to do. Write nothing else."
)
LABEL = "[Summary of the conversation so far]\n"


def compaction_item(summary: str) -> Json:
    return {"id": new_id("cmp_"), "type": "compaction", "encrypted_content": MARK + summary}


def summary_in(item: Json, where: str) -> str:
    content = required(item, "encrypted_content", str, where)
    if not content.startswith(MARK):
        why = "only the service that wrote it can read it, so start a new conversation"
        raise unsupported(f"{where}.encrypted_content", None, why)
    return LABEL + content.removeprefix(MARK)
