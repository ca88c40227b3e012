"""Clients' keys, what they use, and what paid backends may be asked for."""
