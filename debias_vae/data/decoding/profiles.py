"""Embedded ICC color profiles, through Little CMS."""

import functools

import numpy as np
from jaxtyping import Shaped
from PIL import Image

from debias_vae.data import pixel_encoding
from debias_vae.data.decoding.decoded_image import DecodedImage

_COLOR_SPACES = {b"GRAY": ("gray", 1), b"RGB ": ("rgb", 3), b"CMYK": ("cmyk", 4)}
_SRGB_TOLERANCE = 2  # 8-bit levels by which the variants of the sRGB profile differ


def _apply_profile(values: np.ndarray, profile: bytes) -> Shaped[np.ndarray, "H W 3"]:
    import imagecodecs

    space, channel_count = _COLOR_SPACES[profile[16:20]]
    native = np.ascontiguousarray(values[..., :channel_count], values.dtype.newbyteorder("="))
    return imagecodecs.cms_transform(
        native[..., 0] if channel_count == 1 else native,
        profile,
        imagecodecs.cms_profile("srgb"),
        colorspace=space,
        outcolorspace="rgb",
    )


@functools.lru_cache(maxsize=16)
def _needs_conversion(profile: bytes, channel_count: int) -> bool:
    """Return whether `profile` is valid for `channel_count` channels and differs from sRGB."""
    if _COLOR_SPACES.get(profile[16:20], ("", 0))[1] != channel_count:
        return False
    probe = np.random.default_rng(0).integers(0, 256, (16, 16, channel_count), np.uint8)
    try:
        converted = _apply_profile(probe, profile)
    except RuntimeError:
        return False
    return channel_count == 4 or bool(np.abs(converted.astype(int) - probe).max() > _SRGB_TOLERANCE)


def to_srgb(decoded: DecodedImage, use_profile: bool) -> Shaped[np.ndarray, "H W C"]:
    """Convert an image to gray or sRGB.

    Args:
      decoded: The image.
      use_profile: Whether to apply its ICC profile. Only full-range 8 and 16 bits are converted.

    Returns:
      The gray or RGB samples, with any alpha channel.
    """
    values, profile = decoded.values, decoded.profile
    color_count = 4 if decoded.cmyk else 3 if values.shape[2] > 2 else 1
    if use_profile and profile and values.dtype.kind == "u" and not decoded.encoding.inverted:
        is_full_range = (
            pixel_encoding.get_white_level(values, decoded.encoding) == 256**values.itemsize - 1
        )
        if is_full_range and _needs_conversion(profile, color_count):
            converted = _apply_profile(values, profile)
            return np.dstack(
                [converted[..., 1:2] if color_count == 1 else converted, values[..., color_count:]]
            )
    if decoded.cmyk:
        cmyk_image = Image.frombytes("CMYK", values.shape[1::-1], values.tobytes())
        return np.asarray(cmyk_image.convert("RGB"))
    return values
