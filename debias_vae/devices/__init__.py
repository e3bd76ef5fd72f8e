"""Compute backends, the batch executor and device-specific kernels."""
