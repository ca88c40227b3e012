"""The nouns that every layer shares, with logging and masking."""
