"""Where values and counters are kept: in memory, in a SQLite file, or on Valkey or Redis."""
