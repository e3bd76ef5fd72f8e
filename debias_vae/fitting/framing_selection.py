"""Choose what the backbone sees of each frame: the gain, the region, the foreground and tiles."""

import math

import numpy as np
from jaxtyping import Float, Int

from debias_vae.config import Config
from debias_vae.data.batch import Batch
from debias_vae.data.datasets import MIN_IMAGE_COUNT
from debias_vae.data.views import PatchView
from debias_vae.maths import regions
from debias_vae.maths.framing import MAX_UNTILED_SIDE, Framing, add_tiles
from debias_vae.scorers import embedding_features, few_shot

_PEAK_QUANTILE, _TARGET_PEAK = 0.95, 0.9  # of the images' brightest pixels, before and after gain
_MAX_GAIN = 2.0**16
# With foreground selection, as multiples of the nominal patch count: the embedded patches, and the
# range of the grid's size. A smaller grid gains too little resolution.
_SELECTED_FRACTION, _MIN_CELL_RATIO, _MAX_CELL_RATIO = 0.79, 1.5, 4.0


def _choose_gain(images: Float[np.ndarray, "N S S C"]) -> float:
    """Return a power of two that brightens a dark set. One image's highlights do not change it."""
    peak = np.quantile(images.max((1, 2, 3)), _PEAK_QUANTILE)
    return 2.0 ** max(math.floor(math.log2(_TARGET_PEAK / max(peak, 1 / _MAX_GAIN))), 0)


def build_framing(
    config: Config, patch_size: int, images: Batch, region: regions.Region | None = None
) -> Framing:
    """Spread the patches of `config.backbone_size` evenly over a region.

    Args:
      config: with `backbone_size` resolved.
      patch_size: the backbone's, in pixels.
      images: all square views of the run.
      region: a learned one, in place of the config's.

    Returns:
      The framing, which has tiles if the size is large.
    """
    # The square views show only an explicit region already.
    visible = regions.crop_to_region(images.pixels, region or regions.FULL_FRAME)
    brightness = float(f"{np.median(visible.mean((1, 2, 3))):.2g}")
    side, region = round(config.backbone_size / patch_size), region or config.get_explicit_region()
    framing = Framing(side**2, side**2, region, _choose_gain(visible), brightness)
    if side <= MAX_UNTILED_SIDE:
        return framing
    view = PatchView(side**2, patch_size, region=region)
    return add_tiles(framing, view.get_grid(tuple(np.median(images.sizes, axis=0))))


def build_audit_framing(config: Config, patch_size: int, images: Batch) -> Framing:
    """Frame a mixed collection, whose images have no common position or exposure.

    Args:
      config: with `backbone_size` resolved.
      patch_size: the backbone's, in pixels.
      images: all square views of the run.

    Returns:
      The result of `build_framing`, with each frame normalized by its own brightness.
    """
    return build_framing(config, patch_size, images)._replace(gain=0.0, brightness=0.0)


def _add_foreground_selection(framing: Framing, patch_size: int, images: Batch) -> Framing:
    """Return a framing whose finer grid the foreground just fills, if the part is small enough."""
    left, top, right, bottom = framing.region
    area, patch_count = (right - left) * (bottom - top), _SELECTED_FRACTION * framing.patch_count
    cell_count = min(
        patch_count * area / regions.measure_foreground(images.pixels),
        area * float(np.median(images.sizes.prod(1, dtype=float))) / patch_size**2,
        _MAX_CELL_RATIO * framing.patch_count,
    )
    if framing.tile_count > 1 or cell_count < _MIN_CELL_RATIO * framing.patch_count:
        return framing
    side = math.isqrt(int(cell_count))
    return framing._replace(cell_count=side**2, patch_count=round(patch_count))


def learn_framing(
    config: Config, patch_size: int, images: Batch, groups: Int[np.ndarray, " N"]
) -> Framing:
    """Spend the patches on the part, if `config.region` is auto.

    Args:
      config: with `backbone_size` resolved.
      patch_size: the backbone's, in pixels.
      images: the inliers' square views.
      groups: each image's group.

    Returns:
      A framing with the region where a fixed camera sees the part, and with foreground selection
      if the part covers little of that region and lies on a plain background.
    """
    if config.region != "auto":
        return build_framing(config, patch_size, images)
    if not embedding_features.has_fixed_size(images.sizes):
        region = regions.FULL_FRAME
    elif len(groups) < MIN_IMAGE_COUNT:
        region = few_shot.find_region(images.pixels, groups)
    else:
        region = regions.find_region(images.pixels)
    framing = build_framing(config, patch_size, images, region)
    return _add_foreground_selection(framing, patch_size, images)
