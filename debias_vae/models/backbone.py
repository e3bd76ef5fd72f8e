"""Patch and global embeddings from a frozen DINOv2."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Int8, Shaped

from debias_vae.devices import backend
from debias_vae.maths import framing as framings
from debias_vae.maths import memory_bank
from debias_vae.maths.framing import Framing
from debias_vae.maths.shapes import AnyArray
from debias_vae.models import dinov2
from debias_vae.models.pretrained import BackboneWeights

# Blocks by relative depth, with their weights. Early blocks encode texture, late ones semantics.
_PATCH_BLOCKS = {1 / 2: 1.0, 2 / 3: 1.0, 5 / 6: 1.0, 1: 1.5}
_GLOBAL_BLOCKS = (1, 1 / 2)
_EXPOSURE_FRACTION = 0.05  # of the patches: the brightest, which set an image's gain


def get_cls_embedding(global_embedding: Float[AnyArray, "N 4*D"]) -> Float[AnyArray, "N D"]:
    """Select the last block's class token.

    Args:
      global_embedding: that of `BackboneFeatures`.

    Returns:
      A unit vector for each image or, with tiles, a mean of such.
    """
    return global_embedding[:, : global_embedding.shape[1] // 4]


def get_texture_embedding(global_embedding: Float[AnyArray, "N 4*D"]) -> Float[AnyArray, "N D"]:
    """Select the middle block's mean patch, which encodes the image's surfaces.

    Args:
      global_embedding: that of `BackboneFeatures`.

    Returns:
      A mean of unit vectors for each image.
    """
    return global_embedding[:, 3 * global_embedding.shape[1] // 4 :]


class BackboneFeatures(NamedTuple):
    """The embeddings of N images."""

    patches: Int8[np.ndarray, "N T D"]  # zero for padding
    global_embedding: Float[np.ndarray, "N 4*D"]  # the class token and mean patch of two blocks
    cells: Int[np.ndarray, "N T"]  # of the patches in the grid; `Framing.cell_count` for padding

    @property
    def cls_embedding(self) -> Float[np.ndarray, "N D"]:
        """The last block's class token, which encodes the image's subject."""
        return get_cls_embedding(self.global_embedding)


def _normalize_exposure(patches: Float[Array, "T P P 3"]) -> Float[Array, "T P P 3"]:
    """Return the patches scaled by their own brightest, for a `Framing.gain` of 0."""
    count = max(round(_EXPOSURE_FRACTION * len(patches)), 1)
    brightest = jax.lax.top_k(patches.mean((1, 2)).max(1), count)[0]
    return patches * (0.9 / jnp.maximum(brightest.mean(), 1e-4))


def _embed_patches(
    weights: BackboneWeights,
    patches: Float[Array, "T P P 3"],
    cells: Int[Array, " T"],
    grid: Int[Array, " 2"],
) -> tuple[Int8[Array, "T D"], Float[Array, " 4*D"]]:
    """Return the patch embeddings and the global embedding of one pass through the transformer."""
    kernel, settings = weights.params["block_0"]["fc1"]["kernel"], backend.get_backend()
    depth, patch_mask = sum(x.startswith("block_") for x in weights.params), cells < grid.prod()
    (width, hidden), heads = kernel.shape, weights.head_count
    model = dinov2.Dinov2(
        width, depth, heads, hidden, kernel.dtype, settings.uses_library_attention
    )
    positions = dinov2.interpolate_position_embeddings(
        jnp.asarray(weights.position_embeddings), grid, cells, "register_tokens" in weights.params
    )
    blocks: Any = model.apply({"params": weights.params}, patches, positions, patch_mask)

    def get_unit_tokens(relative_depth: float) -> Float[Array, "1+T D"]:
        tokens = blocks[max(round(relative_depth * depth), 1) - 1]
        return tokens / jnp.linalg.norm(tokens, axis=1, keepdims=True)

    summed: Any = sum(weight * get_unit_tokens(key)[1:] for key, weight in _PATCH_BLOCKS.items())
    pooled = [
        (tokens[0], patch_mask / patch_mask.sum() @ tokens[1:])
        for tokens in map(get_unit_tokens, _GLOBAL_BLOCKS)
    ]
    return memory_bank.quantize_int8(summed * patch_mask[:, None]), jnp.array(pooled).ravel()


def _embed_frame(
    framing: Framing, weights: BackboneWeights, frame: Shaped[Array, "L 3"], grid: Int[Array, " 2"]
) -> BackboneFeatures:
    gain = framings.compute_gain(framing, frame, grid.prod() * weights.patch_size**2)

    def read_patches(cells: Int[Array, " T"]) -> Float[Array, "T P P 3"]:
        patches = framings.extract_patches(frame, grid, cells, weights.patch_size)
        if not framing.gain:
            return _normalize_exposure(patches)
        return (patches * gain).clip(max=framings.MAX_CORRECTION)

    fields: Any
    if framing.tile_count > 1:
        tiles, shape = jnp.asarray(framings.list_tile_cells(framing)), jnp.array(framing.tile_shape)
        embeddings, pooled = backend.get_backend().map_tiles(
            lambda tile: _embed_patches(weights, read_patches(tile), jnp.arange(len(tile)), shape),
            tiles,
        )
        fields = embeddings.reshape(tiles.size, -1), pooled.mean(0), tiles.ravel()
        return BackboneFeatures(*fields)
    cells = jnp.arange(framing.cell_count)
    patches = read_patches(cells)
    if framing.selects_foreground:
        cells = framings.select_foreground(patches, grid, framing.patch_count)
        patches = patches[cells]
    padded_cells = jnp.where(cells < grid.prod(), cells, framing.cell_count)
    fields = *_embed_patches(weights, patches, cells, grid), padded_cells
    return BackboneFeatures(*fields)


def cast_weights(weights: BackboneWeights) -> BackboneWeights:
    """Convert stored weights to the types in which the current backend computes.

    Args:
      weights: in float16.

    Returns:
      The blocks' kernels in the backend's `matmul_dtype`, and all else in float32.
    """

    def cast(path: jax.tree_util.KeyPath, leaf: np.ndarray) -> np.ndarray:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        is_operand = name.startswith("params/block_") and name.endswith("/kernel")
        return leaf.astype(backend.get_backend().matmul_dtype if is_operand else np.float32)

    return jax.tree.map_with_path(cast, weights)


def extract_features(
    framing: Framing,
    weights: BackboneWeights,
    frames: Shaped[Array, "N L 3"],
    grids: Int[Array, "N 2"],
) -> BackboneFeatures:
    """Embed a batch of images. This is a pure JAX function.

    Args:
      framing: selects the patches of each frame.
      weights: from `cast_weights`.
      frames: each image's pixels in row-major order, then padding.
      grids: each image's rows and columns of cells.

    Returns:
      The embeddings of each image.
    """
    embed = functools.partial(_embed_frame, framing, weights)
    return backend.get_backend().map_batch(embed)(frames, grids)
