"""Texture features: an image's energy in bands of spatial frequency and orientation."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from debias_vae.maths import shapes

_BAND_RADII = np.array([2, 4, 7, 11, 16, 22, 28, 36])  # band edges at 32×32, in DCT indices
_ORIENTATION_COUNT = 3
ENERGY_EPSILON = 1e-6  # about the energy of 8-bit quantization noise


def compute_opponent_planes(image: Float[Array, "S S C"]) -> Float[Array, "C S S"]:
    """Convert an image to an opponent color space.

    Args:
      image: a grayscale or RGB image.

    Returns:
      The luminance, red-blue and magenta-green planes, or the one plane of a grayscale image.

    Raises:
      UserError: if `image` is not one square image with 1 or 3 channels.
    """
    shapes.require_square_image("image", image)
    planes = jnp.moveaxis(image, 2, 0)
    if len(planes) == 1:
        return planes
    red, green, blue = planes
    return jnp.stack([(red + green + blue) / 3, (red - blue) / 2, (red + blue) / 4 - green / 2])


def build_averaging_matrix(labels: Int[np.ndarray, "H W"]) -> Float[np.ndarray, "H*W labels"]:
    """Build the matrix that averages a flattened plane by label.

    Args:
      labels: the label of each pixel.

    Returns:
      One column of weights for each distinct label, in ascending order.
    """
    one_hot = labels.reshape(-1, 1) == np.unique(labels)
    return (one_hot / one_hot.sum(0)).astype(np.float32)


@functools.cache
def build_dct_bands(
    size: int, oriented: bool = True
) -> tuple[Float[np.ndarray, "S S"], Float[np.ndarray, "S*S bands"]]:
    """Build the matrices that compute band energies.

    Args:
      size: the side of the image.
      oriented: whether to split each ring of frequencies by orientation. Otherwise the bands are
        the DC coefficient and the whole rings.

    Returns:
      The orthonormal DCT-II matrix, and the matrix that averages flattened coefficients by band.
    """
    u, v = np.mgrid[:size, :size]
    dct = np.cos(np.pi * u * (v + 0.5) / size) * np.sqrt(np.where(u, 2, 1) / size)
    ring = np.digitize(np.hypot(u, v), np.union1d(_BAND_RADII[:2], _BAND_RADII * size // 32))
    sector = np.digitize(np.arctan2(u, v), np.linspace(0, np.pi / 2, _ORIENTATION_COUNT + 1)[1:-1])
    band_ids = ring * _ORIENTATION_COUNT + sector if oriented else ring + (u + v > 0)
    return dct.astype(np.float32), build_averaging_matrix(band_ids)


def compute_band_energies(image: Float[Array, "S S C"]) -> Float[Array, " C*bands"]:
    """Compute the log energy in each band of each opponent color plane.

    Args:
      image: a grayscale or RGB image.

    Returns:
      The log of the mean squared DCT coefficient of each plane and band.

    Raises:
      UserError: if `image` is not one square image with 1 or 3 channels.
    """
    dct, averaging = build_dct_bands(len(image))
    coefficients = jnp.einsum("uh,chw,vw->cuv", dct, compute_opponent_planes(image), dct)
    return jnp.log(
        coefficients.reshape(image.shape[-1], -1) ** 2 @ averaging + ENERGY_EPSILON
    ).ravel()


def compute_color_correlations(image: Float[Array, "S S C"]) -> Float[Array, " pairs"]:
    """Compute the correlations between opponent color planes.

    Args:
      image: a grayscale or RGB image.

    Returns:
      The correlation of each pair of planes in their centered values, their vertical differences
      and their mixed second differences. A grayscale image has no pairs.

    Raises:
      UserError: if `image` is not one square image with 1 or 3 channels.
    """

    def correlate_planes(values: Array) -> Array:
        rows = values.reshape(len(values), -1)
        moments = jnp.mean(rows[:, None] * rows[None], axis=2)  # faster than a 3-row matmul
        rms = jnp.sqrt(jnp.diag(moments) + ENERGY_EPSILON)
        return (moments / jnp.outer(rms, rms))[np.triu_indices(len(rms), 1)]

    planes = compute_opponent_planes(image)
    gradients = jnp.diff(planes, axis=1)
    signals = (planes - planes.mean((1, 2), keepdims=True), gradients, jnp.diff(gradients, axis=2))
    return jnp.concatenate([correlate_planes(values) for values in signals])
