"""A dialect is a pair of pure translations: a request into chat, and an answer out of it."""
