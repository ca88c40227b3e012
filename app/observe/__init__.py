"""Metrics, logs and the status page: all listeners to one record per attempt."""
