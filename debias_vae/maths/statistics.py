"""Image statistics that need no trained network, in NumPy."""

import numpy as np
from jaxtyping import Float

from debias_vae.maths import pooling, spectra

_GrayImages = Float[np.ndarray, "N S S"]

_HISTOGRAM_BIN_COUNT, _BORDER_RING_COUNT = 6, 6


def _compute_bin_weights(values: _GrayImages) -> Float[np.ndarray, "N bins pixels"]:
    """Return each value's linear interpolation weights over evenly spaced bins in [0, 1]."""
    coordinates = values.clip(0, 1).reshape(len(values), 1, -1) * (_HISTOGRAM_BIN_COUNT - 1)
    centers = np.arange(_HISTOGRAM_BIN_COUNT, dtype=np.float32)[:, None]
    return np.maximum(1 - np.abs(coordinates - centers), 0)


def _compute_log_spectra(
    planes: Float[np.ndarray, "N ... 32 32"], oriented: bool = True
) -> Float[np.ndarray, "N D"]:
    """Return the log energy of each plane in each DCT band."""
    dct, averaging = spectra.build_dct_bands(32, oriented)
    energies = (dct @ planes @ dct.T).reshape(-1, 32 * 32) ** 2 @ averaging
    return np.log(energies + spectra.ENERGY_EPSILON).reshape(len(planes), -1)


def compute_chroma_features(planes: Float[np.ndarray, "N 3 32 32"]) -> Float[np.ndarray, "N D"]:
    """Compute the spectra of the two chroma planes.

    Args:
      planes: RGB images, channels first.

    Returns:
      The log band energies of the red-blue and magenta-green planes.
    """
    red, green, blue = planes.swapaxes(0, 1)
    return _compute_log_spectra(np.stack([red - blue, (red + blue) / 2 - green], axis=1) / 2)


def compute_acquisition_features(gray: Float[np.ndarray, "N 32 32"]) -> Float[np.ndarray, "N D"]:
    """Compute features that depend on how an image was acquired more than on its content.

    Args:
      gray: grayscale images in [0, 1].

    Returns:
      The radial spectrum, the joint histogram of intensity and gradient magnitude, the mean
      intensity by distance from the border, and the extent of the foreground.
    """
    image_count, x = len(gray), gray / (gray.max((1, 2), keepdims=True) + 1e-3)
    gradients = np.sqrt(np.diff(x, axis=1)[:, :, 1:] ** 2 + np.diff(x, axis=2)[:, 1:] ** 2)
    intensities = (x[:, 1:, 1:] + x[:, :-1, :-1] + x[:, 1:, :-1] + x[:, :-1, 1:]) / 4
    histogram = _compute_bin_weights(intensities) @ _compute_bin_weights(
        np.sqrt(gradients) / 0.85
    ).swapaxes(1, 2)
    edge_distance = np.minimum(np.arange(32), np.arange(32)[::-1])
    border_distance = np.minimum.outer(edge_distance, edge_distance)
    foreground = np.abs(x - np.median(x[:, border_distance == 0], axis=1)[:, None, None])
    features = [
        _compute_log_spectra(gray, oriented=False),
        10 * np.sqrt(histogram.reshape(image_count, -1) / gradients[0].size),
        gray.reshape(image_count, -1)
        @ spectra.build_averaging_matrix(border_distance // 2)[:, :_BORDER_RING_COUNT],
        np.maximum(*(foreground.max(axis).clip(max=0.1).mean(1) for axis in (1, 2))) * 4,
    ]
    return np.column_stack(features).astype(np.float32)


def compute_layout_features(gray: Float[np.ndarray, "N 32 32"]) -> Float[np.ndarray, "N D"]:
    """Compute features of edge orientation, spatial layout and intensity.

    Args:
      gray: grayscale images in [0, 1].

    Returns:
      The oriented spectrum, a 4×4 thumbnail, the log standard deviation, the minimum and the
      maximum.
    """
    intensity_features = (np.log(gray.std((1, 2)) + 0.005), gray.min((1, 2)), gray.max((1, 2)))
    return np.column_stack(
        [
            _compute_log_spectra(gray),
            pooling.average_pool(gray, 4).reshape(len(gray), -1),
            *intensity_features,
        ]
    )


def compute_sharpness(gray: _GrayImages) -> Float[np.ndarray, " N"]:
    """Measure the sharpness of each image's strongest edges.

    A photo with a defocused background still has some sharp edges, and a blurred photo has none.

    Args:
      gray: grayscale images in [0, 1].

    Returns:
      The log ratio of the largest second differences to the largest differences across 6 pixels.
    """

    def average_top_k(*differences: np.ndarray) -> np.ndarray:
        values = np.abs(np.concatenate([d.reshape(len(gray), -1) for d in differences], axis=1))
        k = max(values.shape[1] // 200, 8)
        return np.partition(values, -k, axis=1)[:, -k:].mean(1) + 1e-5

    curvature = average_top_k(np.diff(gray, 2, axis=1), np.diff(gray, 2, axis=2))
    contrast = average_top_k(gray[:, 6:] - gray[:, :-6], gray[:, :, 6:] - gray[:, :, :-6])
    return np.log(curvature / contrast)


def compute_flatness(gray: _GrayImages) -> Float[np.ndarray, " N"]:
    """Measure how much of each image is free of noise, as in a drawing or a screenshot.

    Args:
      gray: grayscale images in [0, 1].

    Returns:
      The fraction of pixels whose gradient is below half an 8-bit level of the image's maximum.
    """
    gradients = np.abs(np.diff(gray, axis=1))[:, :, 1:] + np.abs(np.diff(gray, axis=2))[:, 1:]
    return np.mean(gradients < 0.5 / 255 * gray.max((1, 2), keepdims=True) + 1e-9, axis=(1, 2))
