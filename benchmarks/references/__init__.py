"""Drivers of the reference implementations.

Each driver runs as `python -m benchmarks.references.NAME` and prints one JSON object. The drivers
import neither JAX nor `debias_vae`, so they can have an environment of their own.
"""
