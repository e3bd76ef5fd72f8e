"""Augmentations that an inlier may undergo, to which the score should be invariant."""

import io

import numpy as np
from jaxtyping import Float
from PIL import Image

from debias_vae.data import display, pixels, resizing
from debias_vae.maths.regions import FULL_FRAME, Region

_MAX_GAIN_CHANGE, _MAX_SHIFT_FRACTION = 0.05, 0.02
_RESAMPLINGS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
_MIN_DEGRADED_SIZE = 96  # smaller images would lose their content if halved or compressed


def augment_image(
    rng: np.random.Generator, image: Float[np.ndarray, "H W C"]
) -> Float[np.ndarray, "h w C"]:
    """Apply a random gain and shift, and with probability 1/2 each, downsampling and JPEG coding.

    Args:
      rng: the source of the random parameters.
      image: pixels in [0, 1].

    Returns:
      The augmented image, at its original size or half of it.
    """
    shifted = pixels.shift_randomly(rng, image, _MAX_SHIFT_FRACTION)
    image = (shifted * rng.uniform(1 - _MAX_GAIN_CHANGE, 1 + _MAX_GAIN_CHANGE)).clip(0, 1)
    if np.sqrt(image.shape[0] * image.shape[1]) < _MIN_DEGRADED_SIZE:
        return image
    if rng.random() < 0.5:
        half_size = -(-image.shape[0] // 2), -(-image.shape[1] // 2)
        resampling = _RESAMPLINGS[rng.integers(len(_RESAMPLINGS))]
        image = resizing.resize_images(image[None], half_size, resampling=resampling)[0]
    if rng.random() < 0.5 and image.max() > 0.25:
        encoded = io.BytesIO()
        display.to_image(image).save(encoded, "JPEG", quality=int(rng.integers(80, 96)))
        image = np.atleast_3d(np.asarray(Image.open(encoded))) / np.float32(255)
    return image


def rotate_image(
    image: Float[np.ndarray, "H W C"], angle: float, region: Region = FULL_FRAME
) -> Float[np.ndarray, "H W C"]:
    """Rotate an image within its frame, whose corners are filled by reflection.

    Args:
      image: pixels in [0, 1].
      angle: in degrees, counterclockwise.
      region: its center is that of the rotation.

    Returns:
      The rotated image.
    """
    from scipy import ndimage  # scoring does not need SciPy

    cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    matrix, (left, top, right, bottom) = np.array([[cosine, sine], [-sine, cosine]]), region
    center = (np.array([top + bottom, left + right]) * image.shape[:2] - 1) / 2
    planes = (
        ndimage.affine_transform(plane, matrix, center - matrix @ center, order=1, mode="reflect")
        for plane in np.moveaxis(image, 2, 0)
    )
    return np.stack(list(planes), axis=2)
