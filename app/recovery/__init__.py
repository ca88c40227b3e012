"""The state machine of one request, which is pure, and the runner that performs its steps."""
