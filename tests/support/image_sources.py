"""Arrays and encoders for the tests of sources."""

import struct

import numpy as np

GRAY = np.random.default_rng(0).integers(0, 256, (300, 20, 24), np.uint8)


COLOR = np.random.default_rng(0).integers(0, 256, (5, 20, 24, 3), np.uint8)


def encode_idx(values):
    return struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes()
