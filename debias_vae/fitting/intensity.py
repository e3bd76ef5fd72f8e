"""Learn `config.intensity_range` for measured data that occupy a narrow band of their type."""

import numpy as np

from debias_vae.data import decoding, loader
from debias_vae.data.datasets import Dataset

# The band is narrow if its width is below this fraction of its upper end. Data that start near
# zero, such as 12 bits in a 16-bit file, need no range: every scorer normalizes their gain.
_MAX_RELATIVE_WIDTH = 0.25
_SAMPLE_SIZE = 64
_PIXEL_QUANTILES = (0.001, 0.999)  # ignore dead and hot pixels
_IMAGE_QUANTILE = 0.05  # ignore blank and defective images
_MARGIN = 0.1  # of the width, on each side, so that defects are not clipped


def _find_band(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float] | None:
    """Return the band that nearly all images lie in, if it is narrow."""
    low = np.quantile(lows, _IMAGE_QUANTILE, method="higher")
    high = np.quantile(highs, 1 - _IMAGE_QUANTILE, method="lower")
    return (float(low), float(high)) if 0 < high - low < _MAX_RELATIVE_WIDTH * high else None


def learn_intensity_range(dataset: Dataset) -> tuple[float, ...]:
    """Find the stored values that should become black and white.

    Args:
      dataset: decoded without an intensity range, from a source that can be read again.

    Returns:
      The two values, or () if the type's own range serves. It always does for 8-bit images,
      whose brightness is meant for display.
    """
    images = dataset.images.pixels[:: -(-len(dataset.images.ids) // 1024)]
    if _find_band(*np.quantile(images.reshape(len(images), -1), (0.1, 0.9), axis=1)) is None:
        return ()
    indices = dataset.source_indices[:: -(-len(dataset.images.ids) // _SAMPLE_SIZE)]
    extremes, is_8_bit = [], True
    for batch in loader.select_encoded(dataset.source, indices):
        for values, white_level in decoding.read_stored_values(batch):
            levels = 255 * (values[::4, ::4] / white_level)
            is_8_bit &= bool(np.abs(levels - levels.round()).max() < 1e-3)
            extremes.append(np.quantile(values.astype(np.float32), _PIXEL_QUANTILES))
    band = None if is_8_bit else _find_band(*np.transpose(extremes))
    if band is None:
        return ()
    margin = _MARGIN * (band[1] - band[0])
    return float(f"{band[0] - margin:.7g}"), float(f"{band[1] + margin:.7g}")
