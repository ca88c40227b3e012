"""What differs between inference servers. Their names appear here and nowhere else in the logic."""
