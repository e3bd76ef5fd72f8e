"""Convert stored samples to intensities, composite their transparency, and resize them."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image

from debias_vae.data.display import to_uint8
from debias_vae.data.pixel_encoding import DEFAULT_ENCODING, PixelEncoding, get_white_level

_VALUES_PER_STRIP = 1 << 20  # converted to float32 at a time, which bounds the memory
_MIN_VISIBLE_CONTRAST = 0.06  # against white, which 240 of 255 does not reach


def _normalize_planes(
    values: Shaped[np.ndarray, "N H W C"],
    encoding: PixelEncoding,
    intensity_range: tuple[float, ...],
) -> Float[np.ndarray, "N C H W"]:
    """Return intensities in [0, 1], with any alpha channel composited on white."""
    planes = np.moveaxis(values, 3, 1).astype(np.float32, order="C")
    color_count = 3 if values.shape[3] > 2 else 1
    color, alpha = planes[:, :color_count], planes[:, color_count:]
    if intensity_range:
        alpha /= get_white_level(values, encoding)
        color = ((color - intensity_range[0]) / (intensity_range[1] - intensity_range[0])).clip(
            0, 1
        )
    else:
        planes /= get_white_level(values, encoding)
    if not alpha.size:
        return 1 - color if encoding.inverted else color
    if encoding.premultiplied:
        return 1 - color if encoding.inverted else color + 1 - alpha
    return 1 - (color if encoding.inverted else 1 - color) * alpha


def _resize_rows(
    rows: Float[np.ndarray, "... W"], size: int, extent: float, resampling: Image.Resampling
) -> np.ndarray:
    """Return the first `extent` pixels of each row, resampled to `size` pixels."""
    if rows.shape[-1] == size == extent:
        return rows
    stacked_rows = Image.fromarray(np.ascontiguousarray(rows).reshape(-1, rows.shape[-1]))
    box = (0, 0, extent, stacked_rows.height)
    resized = stacked_rows.resize((size, stacked_rows.height), resampling, box)
    return np.asarray(resized).reshape(*rows.shape[:-1], size)


def _split_strips(values: Shaped[np.ndarray, "N H W C"]) -> Iterator[np.ndarray]:
    strip_height = max(1, _VALUES_PER_STRIP // values[:, 0].size)
    return (values[:, top : top + strip_height] for top in range(0, values.shape[1], strip_height))


def resize_images(
    values: Shaped[np.ndarray, "N H W C"],
    shape: tuple[int, int],
    extent: tuple[float, float] | None = None,
    encoding: PixelEncoding = DEFAULT_ENCODING,
    intensity_range: tuple[float, ...] = (),
    resampling: Image.Resampling = Image.Resampling.BILINEAR,
    is_8_bit: bool = False,
) -> Shaped[np.ndarray, "N h w C"]:
    """Resize whole frames with an antialiased filter.

    Transparency is composited on white, or on black if white would hide the whole image.

    Args:
      values: Gray or RGB samples, with an optional alpha channel.
      shape: The output height and width.
      extent: The fractional height and width that the frame covers, or None for all of `values`.
      encoding: The file's pixel encoding.
      intensity_range: The values of black and white, beyond which samples are clipped, or `()`.
      resampling: The filter.
      is_8_bit: Whether to round the intensities to 8 bits first, which resizes much faster.

    Returns:
      Gray or RGB pixels: float32 in [0, 1], or uint8 if `is_8_bit` is set.
    """
    height, width = extent or values.shape[1:3]
    is_plain = values.shape[3] in (1, 3) and encoding == DEFAULT_ENCODING and not intensity_range
    if is_8_bit and is_plain and values.dtype == np.uint8:  # the same result, without conversions
        if shape == (height, width) == values.shape[1:3]:
            return values
        images = (Image.fromarray(x[..., 0] if x.shape[2] == 1 else x) for x in values)
        box = 0, 0, width, height
        return np.stack([np.atleast_3d(x.resize(shape[::-1], resampling, box)) for x in images])
    output_white = 255 if is_8_bit else 1

    def resize(strips: Iterable[np.ndarray]) -> np.ndarray:
        strips = (to_uint8(s.clip(0, 1)) for s in strips) if is_8_bit else strips
        rows = np.concatenate([_resize_rows(s, shape[1], width, resampling) for s in strips], 2)
        columns = _resize_rows(rows.swapaxes(2, 3), shape[0], height, resampling)
        return np.ascontiguousarray(columns.transpose(0, 3, 2, 1)).clip(0, output_white)

    def normalize(images: np.ndarray) -> Iterator[np.ndarray]:
        return (_normalize_planes(s, encoding, intensity_range) for s in _split_strips(images))

    resized = resize(normalize(values))
    if values.shape[3] not in (2, 4):
        return resized
    # The full-size image decides, so that all views agree. The margin covers a filter's overshoot.
    for index in np.flatnonzero(
        resized.min((1, 2, 3)) / output_white > 1 - 2 * _MIN_VISIBLE_CONTRAST
    ):
        image, white = values[index : index + 1], get_white_level(values, encoding)
        alpha = image[..., -1:]
        has_shape = float(alpha.max()) - float(alpha.min()) > _MIN_VISIBLE_CONTRAST * white
        if has_shape and all(s.min() > 1 - _MIN_VISIBLE_CONTRAST for s in normalize(image)):
            alphas = (_normalize_planes(s, PixelEncoding(white), ()) for s in _split_strips(alpha))
            on_black = (s + a - 1 for s, a in zip(normalize(image), alphas, strict=True))
            resized[index] = resize(on_black)[0]
    return resized
