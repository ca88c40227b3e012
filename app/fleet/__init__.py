"""Backends, routes, health, and what has been learned."""
