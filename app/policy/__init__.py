"""What to do next for a request, and what is known afterwards. Pure."""
