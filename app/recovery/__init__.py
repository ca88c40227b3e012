"""The policy, which is pure, and the thin runner that awaits it."""
