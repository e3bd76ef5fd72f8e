"""What differs when a backbone has fewer than 16 photos: rotated copies, and wider margins."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from debias_vae.data import augmentation, pixels, resizing
from debias_vae.data.datasets import MIN_IMAGE_COUNT
from debias_vae.maths import regions

ROTATION_ANGLES = (180, 90, 270, 45, 225, 135, 315)  # in degrees; a small bank takes the first ones

_COMPARISON_SIDE = 32
# Orientation varies if this fraction of the photos is this much closer to a rotated photo than to
# any upright one, in squared pixel distance.
_MIN_ROTATED_FRACTION, _MAX_DISTANCE_RATIO = 0.25, 0.75
_MAX_REGION_SPREAD = 0.05  # of the frame, between the regions of single photos


def compute_margin_factor(image_count: int) -> float:
    """Widen the range checks of a small training set.

    Args:
      image_count: the number of photos.

    Returns:
      The factor on their margins.
    """
    return math.sqrt(max(MIN_IMAGE_COUNT / image_count, 1))


def detect_rotation(
    photos: Sequence[Float[np.ndarray, "_ _ _"]], groups: Int[np.ndarray, " N"]
) -> bool:
    """Decide whether the inliers come in several orientations.

    Args:
      photos: each cropped to the region.
      groups: each photo's group. There must be at least two.

    Returns:
      Whether rotating the other groups' photos matches some photos clearly better.
    """
    size = np.median([photo.shape[:2] for photo in photos], axis=0)
    height, width = np.ceil(size * _COMPARISON_SIDE / np.sqrt(size.prod())).astype(int).tolist()
    gray = (pixels.convert_channels(photo[None], 1) for photo in photos)
    small = [resizing.resize_images(photo, (height, width))[0] for photo in gray]
    rotated = np.array(
        [[augmentation.rotate_image(x, angle) for x in small] for angle in range(0, 360, 15)]
    ).reshape(-1, len(small), height * width)
    rotated -= rotated.mean(2, keepdims=True)
    distances = np.array([((rotated - query) ** 2).sum(2) for query in rotated[0]])
    nearest = np.where((groups[:, None] != groups)[:, None], distances, np.inf).min(2)
    # Angles up to 15 degrees are an imprecise placement, and no other orientation.
    is_rotated = nearest[:, 2:-1].min(1) < _MAX_DISTANCE_RATIO * nearest[:, [-1, 0, 1]].min(1)
    return bool(is_rotated.mean() >= _MIN_ROTATED_FRACTION)


def find_region(
    images: Float[np.ndarray, "N S S C"], groups: Int[np.ndarray, " N"]
) -> regions.Region:
    """Find where the part can be, if a few photos show that it does not move.

    Args:
      images: the square views.
      groups: each image's group.

    Returns:
      As `regions.find_region` if several groups agree on it, and otherwise the full frame.
    """
    spread = np.ptp([regions.find_region(image[None]) for image in images], axis=0).max()
    is_fixed = np.ptp(groups) > 0 and spread <= _MAX_REGION_SPREAD
    return regions.find_region(images) if is_fixed else regions.FULL_FRAME
