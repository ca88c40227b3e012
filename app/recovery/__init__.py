"""The loop of one request: it reads the fleet, performs the policy's steps, and keeps the record."""
