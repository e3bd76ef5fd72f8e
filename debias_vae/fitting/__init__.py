"""The pipeline that fits and calibrates a detector."""
