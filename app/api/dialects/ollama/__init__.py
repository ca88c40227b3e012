"""Ollama's own API, in front of any engine."""
