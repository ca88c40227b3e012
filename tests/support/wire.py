"""Chat streams as bytes, for tests that need no socket."""

import json


def event(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}\n\n".encode()


def delta(finish=None, index=0, **fields):
    return event({"choices": [{"index": index, "delta": fields, "finish_reason": finish}]})


def said(*texts):
    return b"".join(delta(content=text) for text in texts)


DONE = event("[DONE]")
STOP = delta("stop") + DONE
ABORT = "Request aborted: process memory limit exceeded (usage 22.3 GB, ceiling 17.0 GB). Reduce context size."
ABORT_TEXT = f"\n\n[Error: {ABORT}]"
ABORT_EVENT = event({"error": {"message": ABORT, "type": "server_error"}}) + DONE
