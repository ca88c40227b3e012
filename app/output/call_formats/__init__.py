"""Tool calls as each model family writes them in text. Nothing here does I/O."""
