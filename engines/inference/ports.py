"""Where each server listens unless it is told otherwise."""

USUAL_PORTS = {"oMLX": 8000, "llama-server": 8080, "Ollama": 11434, "LM Studio": 1234}
