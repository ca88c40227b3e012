"""One adapter for each server."""
