"""CPU-specific kernels, which accelerators do not use."""
