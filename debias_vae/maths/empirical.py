"""Algorithm 1: an empirical correction, for visible distributions without an analytic one.

The algorithm averages the probability of each intensity level, first within an image
(`accumulate_levels`) and then over the images that contain that level (`merge_statistics` and
`compute_correction_table`). All sums are in log space.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from debias_vae.maths import shapes
from debias_vae.maths.visible.categorical import LEVELS, level


class LevelStatistics(NamedTuple):
    """The map A of Algorithm 1, for each intensity level and channel.

    Attributes:
      log_total: the log of the sum, over images, of the level's mean probability in the image.
      image_counts: the number of images that contain the level.
    """

    log_total: Float[Array, "*images 256 C"]
    image_counts: Int[Array, "*images 256 C"]


def _compute_table_indices(x: Float[Array, "*pixels C"]) -> Int[Array, "*pixels C"]:
    """Return the index of each pixel value in a flattened `[256, C]` table."""
    return level(x) * x.shape[-1] + jax.lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1)


def accumulate_levels(
    log_probs: Float[Array, "H W C"], x: Float[Array, "H W C"]
) -> LevelStatistics:
    """Average the probability of each intensity level within one image.

    Args:
      log_probs: the decoder's log-probability of each pixel value.
      x: the image, in [0, 1].

    Returns:
      The statistics of this image, whose counts are 0 or 1.

    Raises:
      UserError: if `x` is not one float image, or `log_probs` has another shape.
    """
    shapes.require_shape(x.ndim == 3, "x", "[H, W, C] (vmap over a batch)", x)
    shapes.require_images("x", x)
    shapes.require_shape(log_probs.shape == x.shape, "log_probs", f"of x, {[*x.shape]}", log_probs)
    indices, log_probs = _compute_table_indices(x).ravel(), log_probs.ravel()
    table_size = LEVELS * x.shape[-1]
    maxima = jax.ops.segment_max(log_probs, indices, table_size)
    totals = jax.ops.segment_sum(jnp.exp(log_probs - maxima[indices]), indices, table_size)
    pixel_counts = jnp.bincount(indices, length=table_size)
    log_means = maxima + jnp.log(totals / jnp.maximum(pixel_counts, 1))
    return LevelStatistics(
        log_means.reshape(LEVELS, -1), jnp.minimum(pixel_counts, 1).reshape(LEVELS, -1)
    )


def merge_statistics(statistics: LevelStatistics) -> LevelStatistics:
    """Merge the statistics of several images or batches.

    Args:
      statistics: statistics that are stacked along a leading axis.

    Returns:
      Their sum, without that axis.
    """
    return LevelStatistics(
        jax.nn.logsumexp(statistics.log_total, axis=0), statistics.image_counts.sum(0)
    )


def compute_correction_table(statistics: LevelStatistics) -> Float[Array, "256 C"]:
    """Compute the map C of Algorithm 1.

    Args:
      statistics: the merged statistics of the training images.

    Returns:
      The log mean probability of each level and channel. Unobserved levels are interpolated.
    """

    def interpolate_channel(log_total: Array, image_counts: Array) -> Array:
        is_observed = image_counts > 0
        observed = jnp.nonzero(
            is_observed, size=LEVELS, fill_value=jnp.where(is_observed, levels, 0).max()
        )[0]
        return jnp.interp(levels, observed, (log_total - jnp.log(image_counts))[observed])

    levels = jnp.arange(LEVELS)
    return jax.vmap(interpolate_channel, in_axes=1, out_axes=1)(*statistics)


def fit_correction_table(
    compute_statistics: Callable[[Int[np.ndarray, " M"]], LevelStatistics],
    image_count: int,
    batch_size: int,
) -> Float[Array, "256 C"]:
    """Run Algorithm 1 over a training set, one batch at a time.

    Args:
      compute_statistics: a function from indices of training images to their stacked statistics.
      image_count: the number of training images.
      batch_size: the maximum number of indices in one call of `compute_statistics`.

    Returns:
      The table for `correction`.
    """
    batches = np.split(np.arange(image_count), range(batch_size, image_count, batch_size))
    batch_statistics = [merge_statistics(compute_statistics(indices)) for indices in batches]
    return compute_correction_table(
        merge_statistics(jax.tree.map(lambda *leaves: jnp.stack(leaves), *batch_statistics))
    )


def correction(
    table: Float[Array, "256 C"], x: Float[Array, "*pixels C"]
) -> Float[Array, "*pixels C"]:
    """Look up the correction of each pixel value.

    Args:
      table: the result of `fit_correction_table`.
      x: the pixel values, in [0, 1].

    Returns:
      The table's entry for each value. The correction of an image is their sum.

    Raises:
      UserError: if `table` does not have 256 rows and a column for each channel of `x`.
    """
    expected = (LEVELS, x.shape[-1])
    shapes.require_shape(table.shape == expected, "table", f"{list(expected)} for this x", table)
    return jnp.ravel(table)[_compute_table_indices(x)]
