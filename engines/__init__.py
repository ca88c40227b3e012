"""What differs between inference servers, and how a conversation is shortened."""
