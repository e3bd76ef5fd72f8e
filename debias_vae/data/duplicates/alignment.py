"""Aligns pairs of gray images by an affine transform.

Coordinates are (x, y), and span -1 to 1 across a frame, so a transform holds at any resolution.
"""

import numpy as np
from jaxtyping import Bool, Float

Planes = Float[np.ndarray, "P H W"]
Points = Float[np.ndarray, "P 2 M"]
Transforms = Float[np.ndarray, "P 3 3"]  # from coordinates in one image to those in the other
Proposal = tuple[int, int, Float[np.ndarray, "3 3"]]  # two image indices and their transform

_MAX_GRID_SIZE = 56  # points per side at which the residual is minimized
_MAX_STEP_COUNT = 8
_TOLERANCE = 0.05  # pixels
_DAMPING = 1e-3


def build_grid(height: int, width: int) -> Float[np.ndarray, "3 M"]:
    """Return the homogeneous coordinates of the pixel centers of a frame.

    Args:
      height: the number of rows.
      width: the number of columns.

    Returns:
      Rows of x, y and 1, for the pixels in row-major order.
    """
    y, x = np.indices((height, width), np.float32).reshape(2, -1)
    return np.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1, np.ones_like(x)])


def sample_planes(planes: Planes, points: Points) -> Float[np.ndarray, "P M"]:
    """Interpolate each plane bilinearly, extending its edges.

    Args:
      planes: images of at least 2×2 pixels.
      points: the coordinates to sample in each.

    Returns:
      The value at each point.
    """
    count, height, width = planes.shape
    x = ((points[:, 0] + 1) * (width / 2) - 0.5).clip(0, width - 1.001)
    y = ((points[:, 1] + 1) * (height / 2) - 0.5).clip(0, height - 1.001)
    left, top, flat = np.floor(x), np.floor(y), planes.ravel()
    index = (top.astype(int) + height * np.arange(count)[:, None]) * width + left.astype(int)
    a, b, c, d = (flat[offset:].take(index) for offset in (0, 1, width, width + 1))
    upper = a + (b - a) * (x - left)
    return upper + (c + (d - c) * (x - left) - upper) * (y - top)


def find_shared_points(
    points: Float[np.ndarray, "3 M"], transforms: Transforms, margin: float, trim_corners: bool
) -> Bool[np.ndarray, "P M"]:
    """Find the points of one frame that also lie inside the other.

    Args:
      points: homogeneous coordinates in the first frame.
      transforms: from the first frame to the second.
      margin: the width of the border to exclude from both frames, in coordinate units.
      trim_corners: under an oblique rotation, keep only the ellipse inscribed in each frame. The
        corners of a rotated image hold padding.

    Returns:
      True for each shared point.
    """
    x, y = np.moveaxis(transforms[:, :2].astype(np.float32) @ points, 1, 0)
    is_shared = np.maximum(np.maximum(abs(x), abs(y)), abs(points[:2]).max(0)) < 1 - margin
    is_oblique = trim_corners & (abs(transforms[:, 0, :2]).min(1, keepdims=True) > 0.02)
    radii = np.maximum(x**2 + y**2, points[0] ** 2 + points[1] ** 2)
    return is_shared & (~is_oblique | (radii < (1 - margin) ** 2))


def refine_transforms(
    fixed: Planes, moving: Planes, transforms: Transforms, max_step_count: int = _MAX_STEP_COUNT
) -> tuple[Transforms, Float[np.ndarray, " P"]]:
    """Maximize the correlation of each pair by inverse compositional Gauss-Newton steps.

    Args:
      fixed: smooth images.
      moving: smooth images at about the same scale. Their gain and offset may differ.
      transforms: from `fixed` to `moving`, correct to within about two pixels.
      max_step_count: the maximum number of steps.

    Returns:
      The refined transforms, and one minus each pair's correlation before the last step.
    """
    count, height, width = fixed.shape
    stride = -(-round((height * width) ** 0.5) // _MAX_GRID_SIZE)
    rows, columns = np.arange(1, height - 1, stride)[:, None], np.arange(1, width - 1, stride)
    x, y = np.meshgrid((2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1)
    points = np.stack([x, y, np.ones_like(x)]).reshape(3, -1).astype(np.float32)
    target, left, right, above, below = (
        fixed[:, rows + dy, columns + dx].reshape(count, 1, -1)
        for dy, dx in ((0, 0), (0, -1), (0, 1), (-1, 0), (1, 0))
    )
    x_terms, y_terms = (
        (right - left) * (width / 4) * points,
        (below - above) * (height / 4) * points,
    )
    design = np.concatenate([x_terms, y_terms, target], axis=1)
    mask = find_shared_points(points, transforms, 2 / min(height, width), True)[:, None]
    weights = (mask / np.maximum(mask.sum(2, keepdims=True), 1)).astype(np.float32)
    design = (design - design @ weights.mT) * mask
    normal = (design @ design.mT).astype(float)
    target_norms = normal[:, 6, 6] ** 0.5 + 1e-12
    ridge = _DAMPING * np.trace(normal[:, :6, :6], axis1=1, axis2=2) / 6 + 1e-12
    solver = np.linalg.inv(normal + ridge[:, None, None] * np.diag([1] * 6 + [1e-6]))
    for _ in range(max_step_count):
        warped = sample_planes(moving, transforms[:, :2].astype(np.float32) @ points)[:, None]
        warped = (warped - warped @ weights.mT) * mask
        products = design @ warped.mT
        norms = np.sqrt(warped @ warped.mT)[:, 0, 0] + 1e-12
        gains = (norms / target_norms)[:, None, None]
        steps = ((solver @ products)[:, :6] / gains).clip(-0.1, 0.1).reshape(count, 2, 3)
        transforms = transforms @ np.linalg.inv(np.eye(3) + np.eye(3, 2) @ steps)
        if abs(steps).max() * max(height, width) / 2 < _TOLERANCE:
            break
    return transforms, 1 - products[:, 6, 0] / (norms * target_norms)
