"""Describes circular image regions in a way that is invariant to rotation and mirroring."""

import numpy as np
from jaxtyping import Complex, Float

Harmonics = Complex[np.ndarray, "... ring order"]

_RING_COUNT, _ANGLE_COUNT, _ORDER_COUNT = 5, 16, 6
_ROTATION_COUNT = 120  # angles that `estimate_rotations` tries
_PHASES = np.exp(2j * np.pi * np.arange(_ANGLE_COUNT) / _ANGLE_COUNT)
_OFFSETS = np.outer((np.arange(_RING_COUNT) + 0.7) / _RING_COUNT, _PHASES).ravel()
# The sample points of a region of radius 1 around the origin, as rows of x and y.
SAMPLE_POINTS = np.stack([_OFFSETS.real, _OFFSETS.imag]).astype(np.float32)


def compute_harmonics(samples: Float[np.ndarray, "... M"]) -> Harmonics:
    """Compute the angular Fourier coefficients of regions, normalized for gain and offset.

    Args:
      samples: each region's values at `SAMPLE_POINTS`.

    Returns:
      The coefficients of each ring.
    """
    centered = samples - samples.mean(-1, keepdims=True)
    centered /= np.sqrt(np.einsum("...m,...m->...", centered, centered))[..., None] + 1e-9
    basis = (_PHASES.conj()[:, None] ** np.arange(_ORDER_COUNT)).astype(np.complex64, order="C")
    harmonics = (centered.reshape(-1, _ANGLE_COUNT) @ basis.view(np.float32)).view(np.complex64)
    return harmonics.reshape(*samples.shape[:-1], _RING_COUNT, _ORDER_COUNT)


def compute_descriptors(harmonics: Harmonics) -> Float[np.ndarray, "... D"]:
    """Compute the magnitudes of the coefficients, and of their differences between rings.

    Args:
      harmonics: the result of `compute_harmonics`.

    Returns:
      One vector per region, to be compared by Euclidean distance.
    """
    oscillating = harmonics[..., 1:]
    inner, outer = oscillating[..., :-1, :], oscillating[..., 1:, :]
    parts = [harmonics[..., :1].real, abs(oscillating), abs(outer - inner)]
    return np.concatenate([p.reshape(*p.shape[:-2], p.shape[-2] * p.shape[-1]) for p in parts], -1)


def estimate_rotations(first: Harmonics, second: Harmonics) -> Float[np.ndarray, "P 2 2"]:
    """Find the rotation, with or without mirroring, that best maps one region onto another.

    Args:
      first: the harmonics of `P` regions.
      second: the harmonics of their counterparts.

    Returns:
      Orthogonal matrices from offsets in `first` to offsets in `second`.
    """
    angles = 2 * np.pi * np.arange(_ROTATION_COUNT) / _ROTATION_COUNT
    spectra = np.stack([(second * first.conj()).sum(1), (second * first).sum(1)], axis=1)
    correlations = (spectra @ np.exp(1j * np.outer(np.arange(_ORDER_COUNT), angles))).real
    mirrored, best = np.divmod(correlations.reshape(len(first), -1).argmax(1), _ROTATION_COUNT)
    cos, sin, sign = np.cos(angles[best]), np.sin(angles[best]), 1 - 2 * mirrored
    return np.moveaxis(np.array([[cos, -sin * sign], [sin, cos * sign]]), 2, 0)
