"""Suites that measure time and memory."""
