"""The chat format, which every dialect is translated into and every engine is asked in. Pure."""
