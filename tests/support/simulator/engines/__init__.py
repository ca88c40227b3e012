"""What each simulated server does differently."""

from tests.support.simulator.engines.generic import Generic
from tests.support.simulator.engines.llamacpp import LlamaCpp, LlamaCppRouter
from tests.support.simulator.engines.ollama import Ollama
from tests.support.simulator.engines.omlx import Omlx

ENGINES: dict[str, type[Generic]] = {
    "generic": Generic,
    "llamacpp": LlamaCpp,
    "llamacpp-router": LlamaCppRouter,
    "ollama": Ollama,
    "omlx": Omlx,
}
