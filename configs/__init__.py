"""The built-in config files, which `--config` selects by name."""
