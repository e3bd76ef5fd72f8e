"""Verifies on aligned pixels that two images show the same picture.

Different parts from one production line share their outline, but not their fine detail. So the
mismatch weighs faint texture as much as strong edges, and discounts what sensor noise explains.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image
from scipy import ndimage

from debias_vae.data import pixels
from debias_vae.data.duplicates import alignment

Picture = Float[np.ndarray, "H W C"]
Plane = Float[np.ndarray, "H W"]
Transform = Float[np.ndarray, "3 3"]

_ALIGNMENT_SIZES = (64, 256)  # pyramid levels below the full resolution, in pixels squared
_MIN_SIDE, _MAX_ZOOM = 8, 16.0
_SMOOTHING_SIGMA, _BAND_SIGMAS = 0.7, (1.0, 3.0)
_NOISE_BAND_RATIO = 0.55  # of smoothed white noise's variance in the detail band to the finer band
_MAX_BLOCK_SIZE = 16
_MIN_SIGNAL_FRACTION = 0.25  # of the detail band's variance; with less, two images are mere noise
# A residual is a local difference if it exceeds the sum of three terms. The first is constant, and
# shrinks for images that span less than `_FULL_RANGE`. The others are multiples of the pair's
# median residual in flat regions, and of its 90th percentile at edges relative to their slope.
_MIN_RESIDUAL, _FULL_RANGE = 4.2 / 255, 0.4
_FLAT_ERROR_FACTOR, _EDGE_ERROR_FACTOR, _MAX_EDGE_ERROR = 3.5, 8.0, 0.7


class Tolerance(NamedTuple):
    """How far two images of one picture may differ."""

    max_mismatch: float  # the fraction of the fine detail that they do not share
    min_overlap: float  # the fraction of one of the two frames that the other must show
    discounts_noise: bool = True  # whether the mismatch leaves out what white noise explains
    allows_local_difference: bool = True  # such as a defect, or another word
    max_stretch: float = math.inf  # the ratio of the transform's largest scale to its smallest


# Another shot of the same scene, perhaps with other noise, framing and exposure.
SAME_SCENE = Tolerance(0.06, 0.4)
# Between small images, the difference of two similar subjects would pass for noise.
SAME_SMALL_SCENE = Tolerance(0.004, 0.6, discounts_noise=False)
# A re-encoded copy, which differs nowhere by more than resampling and compression explain.
SAME_PICTURE = Tolerance(0.15, 0.7, allows_local_difference=False)
# One small digit or garment often matches another once it is stretched.
SAME_SMALL_PICTURE = Tolerance(0.005, 0.7, False, allows_local_difference=False, max_stretch=1.03)


class Match(NamedTuple):
    """A verified pair of images."""

    transform: Transform  # from the first image to the second
    mismatch: float


def resize_picture(picture: Picture, zoom: float | Float[np.ndarray, " 2"]) -> Picture:
    """Reduce an image's resolution.

    Args:
      picture: float32 pixels.
      zoom: the factor for both sides, or for the height and the width. From 0.97 it has no effect.

    Returns:
      The resized image, at least 8 pixels a side.
    """
    shape = np.round(np.where(np.asarray(zoom) < 0.97, zoom, 1) * np.array(picture.shape[:2])).clip(
        _MIN_SIDE
    )
    if tuple(shape) == picture.shape[:2]:
        return picture
    size, planes = (int(shape[1]), int(shape[0])), np.moveaxis(picture, 2, 0)
    return np.dstack(
        [np.asarray(Image.fromarray(p).resize(size, Image.Resampling.BICUBIC)) for p in planes]
    )


def _get_luma(picture: Picture) -> Plane:
    return pixels.convert_channels(picture, 1)[..., 0]


def _blur(planes: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(planes, sigma, axes=(0, 1), truncate=3)


def _compute_mismatch(
    first: Plane, second: Plane, mask: Bool[np.ndarray, "H W"], discounts_noise: bool
) -> float:
    """Return one minus the weighted mean correlation of the detail in each block."""
    size = min(max(min(first.shape) // 4, 2), _MAX_BLOCK_SIZE)
    rows, columns = (np.arange(0, side, size) for side in first.shape)

    def sum_blocks(plane: np.ndarray) -> Float[np.ndarray, "rows columns"]:
        return np.add.reduceat(np.add.reduceat(plane * mask, columns, 1), rows, 0, dtype=float)

    if not (is_full := sum_blocks(np.ones_like(first)) > 0.7 * size**2).any():
        return 1.0

    def compare_band(a: Plane, b: Plane) -> tuple[np.ndarray, np.ndarray]:
        energy = np.sqrt(sum_blocks(a * a) * sum_blocks(b * b))[is_full]
        return energy + 1e-20, energy - sum_blocks(a * b)[is_full]

    (a1, b1), (a3, b3) = ((_blur(first, s), _blur(second, s)) for s in _BAND_SIGMAS)
    noise = (
        discounts_noise * _NOISE_BAND_RATIO * np.median(compare_band(first - a1, second - b1)[1])
    )
    energy, residual = compare_band(a1 - a3, b1 - b3)
    weights = 1 / (energy + 10 * noise + 0.02 * energy.mean())  # saturates above the noise
    if (signal := weights @ (energy - noise)) < _MIN_SIGNAL_FRACTION * (weights @ energy):
        return 1.0
    return max(float(weights @ (residual - noise) / signal), 0.0)


def _compute_contrast(first: Plane, second: Plane, radius: int) -> Plane:
    """Return the steepest slope that both images have within `radius` pixels of each pixel."""
    slopes = np.minimum(*(np.hypot(*np.gradient(plane)) for plane in (first, second)))
    return _blur(ndimage.maximum_filter(slopes, 2 * radius + 1), 0.75 * radius)


def _has_excess_residual(
    first: Plane, second: Plane, mask: Bool[np.ndarray, "H W"], contrast: Plane, level: float
) -> bool:
    """Return whether any residual exceeds what the pair's typical coding error explains there."""
    sharpening = ndimage.laplace(first + second)  # absorbs a difference of resampling filters
    difference, basis = first - second, sharpening[mask]
    amount = np.clip(difference[mask] @ basis / (basis @ basis + 1e-20), -0.25, 0.25)
    residuals, contrast = abs(_blur(difference - amount * sharpening, 1.0))[mask], contrast[mask]
    is_flat, is_edge = contrast <= np.median(contrast), contrast >= np.quantile(contrast, 0.999) / 3
    flat_error = _FLAT_ERROR_FACTOR * np.median(residuals[is_flat])
    edge_error = _EDGE_ERROR_FACTOR * np.quantile(
        residuals[is_edge] / (contrast[is_edge] + 1e-9), 0.9
    )
    limits = level + min(flat_error, level) + min(edge_error, _MAX_EDGE_ERROR) * contrast
    return bool((residuals > limits).any())


def _has_local_difference(first: Picture, second: Picture, mask: Bool[np.ndarray, "H W"]) -> bool:
    """Return whether aligned images differ anywhere in luma or, if both have color, in chroma."""
    lumas = [_get_luma(picture) for picture in (first, second)]
    has_color = [bool(pixels.is_color(picture[None])[0]) for picture in (first, second)]
    if has_color[0] != has_color[1]:  # converters to gray weigh the channels differently
        color, gray = (first, lumas[1]) if has_color[0] else (second, lumas[0])
        samples, luma = color[mask][::7], _get_luma(color)
        chroma = samples[:, ::2] - samples[:, 1:2]
        weights = np.linalg.lstsq(chroma, (gray - luma)[mask][::7])[0].clip(-0.35, 0.35)
        lumas = [gray, luma + (color[..., ::2] - color[..., 1:2]) @ weights]
    contrast = _compute_contrast(lumas[0], lumas[1], 2)
    # An edge's coding error spreads over its block.
    contrast = np.maximum(contrast, 0.4 * ndimage.maximum_filter(contrast, 13))
    level = _MIN_RESIDUAL * min(float(np.ptp(lumas)) / _FULL_RANGE, 1)
    if _has_excess_residual(lumas[0], lumas[1], mask, contrast, level):
        return True
    for channel in (0, 2) if all(has_color) else ():  # codecs store chroma at a lower resolution
        a, b = (
            _blur(x[..., channel] - y, 2.0) for x, y in zip((first, second), lumas, strict=True)
        )
        chroma_contrast = contrast + 4 * _compute_contrast(a, b, 4)
        if _has_excess_residual(a / 2, b / 2, mask, chroma_contrast, level):
            return True
    return False


def verify_pair(
    first: Picture, second: Picture, transform: Transform, tolerance: Tolerance
) -> Match | None:
    """Align two images at the lower of their resolutions, and compare their pixels.

    Args:
      first: float32 pixels, gray or RGB.
      second: the same, of any size.
      transform: from `first` to `second`, correct to within a few percent of the frame.
      tolerance: the differences to accept.

    Returns:
      The match, or None if the images differ by more than `tolerance`.
    """
    if not 1 / _MAX_ZOOM < abs(np.linalg.det(transform)) < _MAX_ZOOM:
        return None
    size_ratios = np.outer(second.shape[:2], 1 / np.array(first.shape[:2]))
    scales = transform[1::-1, 1::-1] * size_ratios
    first = resize_picture(first, np.linalg.norm(scales, axis=0))
    second = resize_picture(second, np.linalg.norm(np.linalg.inv(scales), axis=0))
    first, second = _blur(first, _SMOOTHING_SIGMA), _blur(second, _SMOOTHING_SIGMA)
    lumas, transforms = (_get_luma(first), _get_luma(second)), transform[None]
    size = lumas[0].size ** 0.5
    for zoom in [level / size for level in _ALIGNMENT_SIZES if 1.5 * level < size] + [1.0]:
        fixed, moving = (np.moveaxis(resize_picture(x[..., None], zoom), 2, 0) for x in lumas)
        transforms, _ = alignment.refine_transforms(fixed, moving, transforms)
    shape, grid = lumas[0].shape, alignment.build_grid(*lumas[0].shape)
    overlap = alignment.find_shared_points(grid, transforms, 0, False).mean()
    # A resized frame is stretched only in pixels, and a cropped one only in coordinates.
    linear = transforms[0, 1::-1, 1::-1]
    stretch = min(np.linalg.cond(x) for x in (linear, linear * size_ratios))
    if (
        overlap * max(abs(np.linalg.det(linear)), 1) < tolerance.min_overlap
        or stretch > tolerance.max_stretch
    ):
        return None
    points, margin = transforms[:, :2].astype(np.float32) @ grid, 2 / min(shape)  # one pixel

    def warp_plane(plane: Plane) -> Plane:
        return alignment.sample_planes(plane[None], points).reshape(shape)

    mask = alignment.find_shared_points(grid, transforms, max(2 * margin, 0.06), True)
    mismatch = _compute_mismatch(
        lumas[0], warp_plane(lumas[1]), mask.reshape(shape), tolerance.discounts_noise
    )
    if mismatch > tolerance.max_mismatch:
        return None
    if not tolerance.allows_local_difference:
        mask = alignment.find_shared_points(grid, transforms, 2.5 * margin, False).reshape(shape)
        warped = np.dstack([warp_plane(plane) for plane in np.moveaxis(second, 2, 0)])
        if _has_local_difference(first, warped, mask):
            return None
    return Match(transforms[0], mismatch)
