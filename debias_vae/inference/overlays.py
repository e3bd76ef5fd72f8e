"""Draw anomaly maps and mask outlines, on a color scale that is fixed for each detector."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from debias_vae.data import datasets, display, loader
from debias_vae.data.batch import Source
from debias_vae.data.views import DisplayView
from debias_vae.inference import localization
from debias_vae.inference.batching import ImageMap
from debias_vae.inference.state import DetectorState

_MIN_SIDE = 256
_COLOR_STOPS = (0, 0.08, 0.5, 1)
_COLORS = np.array([[255, 235, 60, 0], [255, 220, 40, 45], [255, 120, 20, 50], [235, 0, 30, 55]])
_COLORMAP_MAX = 8.0  # in units of `MapRange.length`, on a logarithmic scale
_FADE_RANGE = (0.4, 0.7)  # fractions of an image's own peak, between which the layer fades in
# Each stroke's color and half width in pixels. One of the two contrasts with any background.
_OUTLINE_STROKES = (("black", 2), ("white", 1))


def colorize_anomaly_map(
    state: DetectorState, values: Float[np.ndarray, "h w"], size: tuple[int, int]
) -> Image.Image:
    """Render an anomaly map. A color has the same meaning in every image of a detector.

    Args:
      state: the detector's.
      values: the map.
      size: the width and height of the result.

    Returns:
      An RGBA layer from yellow to red. It is transparent within the inliers' range, and far below
      the map's own peak, so that a large defect does not hide the whole photo.
    """
    threshold, length = localization.get_map_range(state)
    excess = Image.fromarray(((values - threshold) / length).astype(np.float32))
    resized = np.asarray(excess.resize(size, Image.Resampling.BICUBIC)).clip(0)
    table = np.stack([np.interp(np.linspace(0, 1, 256), _COLOR_STOPS, c) for c in _COLORS.T], 1)
    levels = (np.log1p(resized) / np.log1p(_COLORMAP_MAX)).clip(max=1)
    layer = table.astype(np.uint8)[display.to_uint8(levels)]
    layer[..., 3] = layer[..., 3] * np.interp(resized / (resized.max() + 1e-6), _FADE_RANGE, (0, 1))
    return Image.fromarray(layer)


def read_photos(
    state: DetectorState, source: Source, indices: Iterable[int], side: int
) -> Iterator[Image.Image]:
    """Decode images for display.

    Args:
      state: the detector's.
      source: can be read again.
      indices: ascending indices into `source`.
      side: images with more pixels than a square of this side are reduced.

    Yields:
      An 8-bit image for each index.
    """
    options = datasets.build_decode_options(state.config, DisplayView(side))
    white_level = state.scorer_states.image_quality.white_level
    for batch in loader.read_indices(source, options, np.fromiter(indices, int)):
        yield display.to_image(display.rescale_for_display(batch.pixels[0], white_level))


def compute_outline(state: DetectorState, image_map: ImageMap) -> Float[np.ndarray, "S 4"]:
    """Compute the outline of an image's mask.

    Args:
      state: the state of a fitted detector.
      image_map: the image's anomaly map.

    Returns:
      Line segments `[x0, y0, x1, y1]` in fractions of the frame, or none if it has no mask.
    """
    if not image_map.has_mask:
        return np.zeros((0, 4))
    map_range = localization.get_map_range(state)
    mask = localization.compute_cell_mask(map_range, image_map.values, image_map.size)
    return localization.trace_outline(mask) / np.tile(mask.shape[::-1], 2)


def overlay_anomaly_map(
    state: DetectorState, photo: Image.Image, image_map: ImageMap
) -> Image.Image:
    """Draw an anomaly map and the outline of its mask over their image.

    Args:
      state: the state of a fitted detector.
      photo: the image, which is enlarged if it is tiny.
      image_map: its anomaly map.

    Returns:
      An RGB image.
    """
    zoom = -(-_MIN_SIDE // max(photo.size))
    enlarged = photo.resize((zoom * photo.width, zoom * photo.height), Image.Resampling.NEAREST)
    layer = colorize_anomaly_map(state, image_map.values, enlarged.size)
    overlay = Image.alpha_composite(enlarged.convert("RGBA"), layer).convert("RGB")
    segments = np.rint(compute_outline(state, image_map) * np.tile(overlay.size, 2)).astype(int)
    draw = ImageDraw.Draw(overlay)
    for color, radius in _OUTLINE_STROKES:
        for x0, y0, x1, y1 in segments.tolist():
            draw.rectangle((x0 - radius, y0 - radius, x1 + radius - 1, y1 + radius - 1), color)
    return overlay
