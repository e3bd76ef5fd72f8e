"""A memory bank of the inliers' patch embeddings, and nearest-neighbor search in it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Int8

# The patches of the images with the nearest mean embedding match nearly as well as all patches.
_MAX_SEARCHED_IMAGES = 32
_MAX_SEARCHED_PATCHES = 32_768


class MemoryBank(NamedTuple):
    """The patch embeddings of M images. Only their directions count, and padding is zero."""

    patches: Int8[Array, "M T D"]
    inverse_norms: Float[Array, "M T"]
    means: Float[Array, "M*K D"]  # of each of an image's K tiles
    groups: Int[Array, " M"]

    @property
    def tile_count(self) -> int:
        """The number of equal runs into which each image's patches are divided."""
        return len(self.means) // len(self.patches)


class PatchMatches(NamedTuple):
    """The nearest patch in a memory bank for each patch of an image."""

    distances: Float[Array, "*N T"]  # cosine distances
    image_indices: Int[Array, "*N T"]
    patch_indices: Int[Array, "*N T"]
    ranked_distances: Float[Array, "*N T"]  # to the best patch of the image of a given rank


def quantize_int8(vectors: Float[Array, "... D"]) -> Int8[Array, "... D"]:
    """Quantize the direction of each vector.

    Args:
      vectors: embeddings along the last axis.

    Returns:
      The vectors, each scaled to a largest magnitude of 127 and rounded.
    """
    return jnp.round(127 * vectors / (jnp.abs(vectors).max(-1, keepdims=True) + 1e-12)).astype("i1")


def compute_norms_and_mean(
    patches: Int8[Array, "T D"],
) -> tuple[Float[Array, " T"], Float[Array, " D"]]:
    """Summarize one image for a memory bank.

    Args:
      patches: its quantized patch embeddings.

    Returns:
      The inverse norm of each patch (zero for padding), and the mean of their unit vectors.
    """
    vectors = patches.astype(jnp.float32)
    squares = jnp.sum(vectors**2, axis=1)
    inverse_norms = jnp.where(squares > 0, jax.lax.rsqrt(jnp.maximum(squares, 1)), 0)
    return inverse_norms, inverse_norms @ vectors / jnp.maximum(jnp.sum(squares > 0), 1)


def split_into_tiles(bank: MemoryBank) -> MemoryBank:
    """Treat each tile as an image, so that the cost of a search ignores the size of the frames.

    Args:
      bank: the inliers' patches.

    Returns:
      A bank with one row for each tile.
    """
    row_count, width = bank.means.shape
    return MemoryBank(
        bank.patches.reshape(row_count, -1, width),
        bank.inverse_norms.reshape(row_count, -1),
        bank.means,
        bank.groups.repeat(bank.tile_count),
    )


def find_nearest_patches(
    bank: MemoryBank,
    patches: Int8[Array, "T D"],
    excluded_group: Int[Array, ""] | int,
    rank: int = 1,
) -> PatchMatches:
    """Match each patch of one image within the most similar images of `bank`.

    Args:
      bank: the inliers' patches, with one tile in each row.
      patches: the image's quantized patch embeddings.
      excluded_group: a group that is not searched, unless the bank has no other.
      rank: which image gives `ranked_distances`, from 1 for each patch's best match.

    Returns:
      The nearest patch for each row of `patches`.
    """
    patch_count, width = patches.shape
    inverse_norms, mean = compute_norms_and_mean(patches)
    allowed = (bank.groups != excluded_group) | jnp.all(bank.groups == excluded_group)
    similarity = jnp.where(allowed, -jnp.sum((bank.means - mean[None]) ** 2, axis=1), -jnp.inf)
    image_count = min(_MAX_SEARCHED_IMAGES, _MAX_SEARCHED_PATCHES // patch_count, len(similarity))
    searched = jax.lax.top_k(similarity, image_count)[1]
    scales = bank.inverse_norms[searched] * allowed[searched, None]
    candidates = bank.patches[searched].reshape(-1, width)
    products = jnp.einsum("td,kd->tk", patches, candidates, preferred_element_type=jnp.int32)
    # These lack the query's own norm, which does not change the order of its candidates.
    cosines = products.reshape(patch_count, image_count, patch_count) * scales[None]
    # max is far cheaper than argmax, so the patch index is computed in the best image alone.
    best_by_image = cosines.max(2)
    best_image = best_by_image.argmax(1)
    best = cosines[jnp.arange(patch_count), best_image]
    top = jax.lax.top_k(best_by_image, min(rank, image_count))[0]
    ranked = top[:, jnp.minimum(top.shape[1], allowed[searched].sum()) - 1]
    distances = 1 - jnp.stack([best.max(1), ranked]) * inverse_norms[None]
    return PatchMatches(distances[0], searched[best_image], best.argmax(1), distances[1])
