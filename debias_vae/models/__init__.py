"""The Flax modules and their weights."""
