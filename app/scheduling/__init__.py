"""Which target goes first, and whose turn it is. Pure."""
