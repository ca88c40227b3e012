"""The ContextEngine contract and the built-in engines."""
