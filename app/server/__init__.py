"""The process: its sockets, its signals, and edits of its config."""
