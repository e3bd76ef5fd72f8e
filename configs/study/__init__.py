"""Configs for `debias-vae benchmark`."""
