"""Small changes that cure a refusal. `table.py` has the rows, and the other modules make the changes. All pure."""
