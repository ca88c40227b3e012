"""Guards read what an answer says. Each is pure and incremental, and has the interface in `base.py`."""
