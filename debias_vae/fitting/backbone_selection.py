"""Resolve `config.backbone` and `config.backbone_size` for a dataset, and load the weights."""

import dataclasses

import numpy as np
from jaxtyping import Int

from debias_vae import distributed
from debias_vae.config import Config
from debias_vae.data.datasets import MIN_PHOTO_SIDE
from debias_vae.errors import UserError
from debias_vae.models import pretrained

_SMALL_IMAGE_BACKBONE_SIZE = 140  # what smaller images are enlarged to


def is_photo_sized(sizes: Int[np.ndarray, "N 2"]) -> bool:
    """Decide whether images have far more detail than the square view keeps.

    Args:
      sizes: each image's height and width.

    Returns:
      Whether the median image has at least the pixels of a square of 96.
    """
    return bool(np.median(np.sqrt(sizes.prod(1, dtype=float))) >= MIN_PHOTO_SIDE)


def _load_on_all_hosts(name: str) -> pretrained.BackboneWeights:
    loaded = []
    distributed.run_on_all_hosts(lambda: loaded.append(pretrained.load_backbone_weights(name)))
    return loaded[0]


def resolve_backbone(
    config: Config, sizes: Int[np.ndarray, "N 2"], photo_backbone_size: int
) -> tuple[Config, pretrained.BackboneWeights | None]:
    """Choose and load the backbone.

    Args:
      config: as the user gave it.
      sizes: each image's height and width.
      photo_backbone_size: the default `backbone_size` for photos.

    Returns:
      The config with both fields resolved, and the weights if there is a backbone.

    Raises:
      UserError: if the backbone cannot be loaded, or `config.backbone_size` is too small.
    """
    is_photo, name = is_photo_sized(sizes), config.backbone
    if name == "auto":
        name = pretrained.DEFAULT_BACKBONE if is_photo else "none"
    if name == "none":
        return dataclasses.replace(config, backbone=name), None
    weights = _load_on_all_hosts(name)
    default_size = (
        photo_backbone_size if is_photo else min(_SMALL_IMAGE_BACKBONE_SIZE, photo_backbone_size)
    )
    size, min_size = config.backbone_size or default_size, 2 * weights.patch_size
    if size < min_size:
        raise UserError(f"config.backbone_size must be at least {min_size}, not {size}.")
    return dataclasses.replace(config, backbone=name, backbone_size=size), weights
