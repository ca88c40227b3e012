"""Routes, client keys, limits, and each client dialect, translated at the edge."""
