"""Logits and pixel values that include the extremes and both sides of each numerical branch."""

import numpy as np

LOGITS = np.array([-36, -15.94, -3, -1.001, -0.999, -1e-3, 0, 1e-6, 0.3, 0.999, 1.001, 8, 36], "f4")
PIXEL_VALUES = np.array(
    [0, 1 / 255, 0.02, 0.03, 0.1, 0.3, 0.499, 0.5, 0.6, 0.9, 254 / 255, 1], "f4"
)
