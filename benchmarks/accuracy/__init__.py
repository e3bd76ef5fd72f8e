"""Suites that measure detection quality and false-alarm rates."""
