"""One attempt: sending it, reading its reply, its timeouts, and continuing an answer that broke."""
