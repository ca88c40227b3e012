"""An attempt's deltas go in, and what the client may have comes out. Pure."""
