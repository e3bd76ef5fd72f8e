"""Configs that train in seconds."""

TINY_CONFIG = {"filters": 8, "latents": 4, "batch_size": 16, "steps": 120, "validations": 3}
TINY_FLAGS = [f"--config.{name}={value}" for name, value in TINY_CONFIG.items()]
QUICK_CONFIG = {"filters": 2, "latents": 2, "batch_size": 16, "steps": 2, "validations": 1}
