"""Stored formats. No other package knows a file key or an old format version."""
