"""The resized representations of an image that a scorer can request."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image

from debias_vae.data.pixels import shift_randomly
from debias_vae.maths.regions import FULL_FRAME, Region
from debias_vae.maths.shapes import AnyArray

Size = tuple[int, int]  # height and width


class SquareView(NamedTuple):
    """The whole frame, resized to `[side, side, C]` whatever its aspect ratio."""

    side: int

    @property
    def resampling(self) -> Image.Resampling:
        """The resampling filter."""
        return Image.Resampling.BILINEAR

    def get_resized_shape(self, size: Size) -> Size:
        """Return the height and width to which a frame of `size` is resized.

        Args:
          size: The upright frame's height and width.

        Returns:
          The height and width.
        """
        return self.side, self.side

    def get_min_decode_size(self, size: Size) -> Size:
        """Return the minimum size at which a JPEG of `size` may be decoded.

        Args:
          size: The upright frame's height and width.

        Returns:
          The height and width.
        """
        return 4 * self.side, 4 * self.side

    def pack(self, pixels: Float[np.ndarray, "N H W C"]) -> Float[np.ndarray, "N H W C"]:
        """Return `pixels` unchanged, since every frame has the same shape.

        Args:
          pixels: Frames of the shape that `get_resized_shape` returns.

        Returns:
          The same array.
        """
        return pixels


def _apply_jitter(
    frame: Shaped[np.ndarray, "H W C"], max_shift: float
) -> Shaped[np.ndarray, "H W C"]:
    """Return `frame`, shifted with probability 0.5 and seeded by its first channel's pixels."""
    rng = np.random.default_rng(zlib.crc32(frame[..., 0].tobytes()))
    shifted = shift_randomly(rng, frame, max_shift)
    return shifted if rng.random() < 0.5 else frame


class PatchView(NamedTuple):
    """The frame at its own aspect ratio, in up to `max_patch_count` patches of `side` pixels."""

    max_patch_count: int
    side: int
    jitter: float = 0.0  # half of the frames are shifted by up to this fraction of their sides
    region: Region = FULL_FRAME  # the part of the frame that the patches cover
    grid: Size = (0, 0)  # if set, the rows and columns of every frame, whatever its aspect ratio
    is_8_bit: bool = False  # the pixels are uint8 in place of float32

    @property
    def resampling(self) -> Image.Resampling:
        """The resampling filter. Lanczos gives nearly the same result for a downscaled copy."""
        return Image.Resampling.LANCZOS

    def get_grid(self, size: Size) -> Size:
        """Return the number of patch rows and columns for a frame of `size`.

        Args:
          size: The upright frame's height and width.

        Returns:
          The rows and the columns, in the proportions of the region.
        """
        if all(self.grid):
            return self.grid
        left, top, right, bottom = self.region
        size = max(round(size[0] * (bottom - top)), 1), max(round(size[1] * (right - left)), 1)
        short_side_count = max(round(math.sqrt(self.max_patch_count * min(size) / max(size))), 1)
        short_side_count = min(short_side_count, math.isqrt(self.max_patch_count))
        return (
            (short_side_count, self.max_patch_count // short_side_count)
            if size[0] <= size[1]
            else (self.max_patch_count // short_side_count, short_side_count)
        )

    def get_resized_shape(self, size: Size) -> Size:
        """Return the height and width to which a frame of `size` is resized.

        Args:
          size: The upright frame's height and width.

        Returns:
          The height and width.
        """
        rows, columns = self.get_grid(size)
        return rows * self.side, columns * self.side

    def get_min_decode_size(self, size: Size) -> Size:
        """Return the minimum size at which a JPEG of `size` may be decoded.

        Args:
          size: The upright frame's height and width.

        Returns:
          The height and width.
        """
        height, width = self.get_resized_shape(size)
        left, top, right, bottom = self.region
        return round(2 * height / (bottom - top)), round(2 * width / (right - left))

    def pack(self, pixels: Shaped[AnyArray, "N H W C"]) -> Shaped[AnyArray, "N L C"]:
        """Flatten frames, so that those of all shapes can be in one batch.

        Args:
          pixels: Frames of the shape that `get_resized_shape` returns.

        Returns:
          The pixels in row-major order, padded with zeros to those of `max_patch_count` patches.
        """
        if self.jitter:
            pixels = np.stack([_apply_jitter(frame, self.jitter) for frame in pixels])
        flat = pixels.reshape(len(pixels), -1, pixels.shape[3])
        padding = self.max_patch_count * self.side**2 - flat.shape[1]
        xp: Any = pixels.__array_namespace__()
        return xp.pad(flat, [(0, 0), (0, padding), (0, 0)]) if padding else flat


class DisplayView(NamedTuple):
    """The frame at its own size, downscaled if its area exceeds `target_size` squared."""

    target_size: int
    preserves_aspect_ratio: bool = True  # also makes it unequal to a `SquareView` of that size

    @property
    def resampling(self) -> Image.Resampling:
        """The resampling filter."""
        return Image.Resampling.LANCZOS

    def get_resized_shape(self, size: Size) -> Size:
        """Return the output size for a frame of `size`, at most `4 * target_size` a side.

        Args:
          size: The upright frame's height and width.

        Returns:
          The height and width.
        """
        scale = min(
            1, self.target_size / math.sqrt(math.prod(size)), 4 * self.target_size / max(size)
        )
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)

    def get_min_decode_size(self, size: Size) -> Size:
        """Return the minimum size at which a JPEG of `size` may be decoded.

        Args:
          size: The upright frame's height and width.

        Returns:
          The height and width.
        """
        return self.get_resized_shape(size)

    def pack(self, pixels: Float[np.ndarray, "N H W C"]) -> Float[np.ndarray, "N H W C"]:
        """Return `pixels` unchanged, so frames of different sizes cannot be in one batch.

        Args:
          pixels: Frames of the shape that `get_resized_shape` returns.

        Returns:
          The same array.
        """
        return pixels


View = SquareView | PatchView | DisplayView


class DecodeOptions(NamedTuple):
    """The parameters of decoding. A view's pixels do not depend on the other views."""

    views: tuple[View, ...]
    intensity_range: tuple[float, ...] = ()  # the values of black and white, or () for the dtype's
    colour_profiles: bool = True
    region: Region = FULL_FRAME  # that of every `SquareView`

    def get_region(self, view: View) -> Region:
        """Return the part of the upright frame that `view` shows.

        Args:
          view: One of `views`.

        Returns:
          Its left, top, right and bottom, as fractions.
        """
        if isinstance(view, PatchView):
            return view.region
        return self.region if isinstance(view, SquareView) else FULL_FRAME
