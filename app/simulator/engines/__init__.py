"""What each simulated server does differently."""

from app.simulator.engines.generic import Generic
from app.simulator.engines.llamacpp import LlamaCpp, LlamaCppRouter
from app.simulator.engines.ollama import Ollama
from app.simulator.engines.omlx import Omlx

ENGINES: dict[str, type[Generic]] = {
    "generic": Generic,
    "llamacpp": LlamaCpp,
    "llamacpp-router": LlamaCppRouter,
    "ollama": Ollama,
    "omlx": Omlx,
}
