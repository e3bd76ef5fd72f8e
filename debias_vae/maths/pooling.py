"""Average pooling, in NumPy."""

import numpy as np
from jaxtyping import Float


def average_pool(
    planes: Float[np.ndarray, "... S S"], size: int
) -> Float[np.ndarray, "... size size"]:
    """Downsample square planes by averaging non-overlapping windows.

    Args:
      planes: the planes to downsample.
      size: the side of the output, which must divide the side of `planes`.

    Returns:
      The mean of each window.
    """
    stride = planes.shape[-1] // size
    sum_matrix = np.repeat(np.eye(size, dtype=np.float32), stride, axis=1)
    return planes if stride == 1 else sum_matrix @ planes @ sum_matrix.T / stride**2
