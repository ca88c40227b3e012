"""Shortening a history: the budget, remembered compactions and the summariser."""
