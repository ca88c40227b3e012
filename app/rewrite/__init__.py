"""A request goes in, and a request comes out. Pure."""
