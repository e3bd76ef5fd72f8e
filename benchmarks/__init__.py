"""The measurements behind the published figures. Run `python -m benchmarks --help`."""
