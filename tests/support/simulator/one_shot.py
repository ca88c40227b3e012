"""The routes that answer in one piece: embeddings, rerank and audio."""

import hashlib
from collections.abc import Callable

from tests.support.simulator.faults import Reply
from tests.support.simulator.state import Received


def vector(model: str, text: object) -> list[float]:
    """Fixed for a model and a text, and exact as 32-bit floats."""
    return [byte / 256 for byte in hashlib.sha256(ascii((model, text)).encode()).digest()[:8]]


def audio(text: object) -> bytes:
    """Holds every byte value, so that a relay which decodes it is caught."""
    return b"RIFF" + bytes(range(256)) + ascii(text).encode()


def _embeddings(request: Received, model: str) -> Reply:
    given = request.body.get("input")
    texts = given if isinstance(given, list) else [given]
    data = [{"object": "embedding", "index": i, "embedding": vector(model, text)} for i, text in enumerate(texts)]
    usage = {"prompt_tokens": request.tokens, "total_tokens": request.tokens}
    return Reply(200, {"object": "list", "model": model, "data": data, "usage": usage})


def _rerank(request: Received, model: str) -> Reply:
    words = set(str(request.body.get("query")).split())
    scores = [len(words & set(str(document).split())) for document in request.body.get("documents", [])]
    ranked = sorted(enumerate(scores), key=lambda pair: -pair[1])
    return Reply(200, {"model": model, "results": [{"index": i, "relevance_score": score} for i, score in ranked]})


def _speech(request: Received, model: str) -> Reply:
    return Reply(200, audio(request.body.get("input")), {"Content-Type": "audio/wav"})


def _transcription(request: Received, model: str) -> Reply:
    return Reply(200, {"text": f"{len(request.body.get('file', b''))} bytes of speech"})


ROUTES: dict[str, Callable[[Received, str], Reply]] = {
    "/v1/embeddings": _embeddings,
    "/v1/rerank": _rerank,
    "/v1/audio/speech": _speech,
    "/v1/audio/transcriptions": _transcription,
}
