"""Measure a detector on labeled images: detection metrics and, with masks, pixel metrics."""
