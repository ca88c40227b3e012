"""How a request is put on the wire for an engine, and how its reply's bytes become deltas. No I/O."""
