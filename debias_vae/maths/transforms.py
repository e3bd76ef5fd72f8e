"""The geometric transforms that the transform classifier predicts.

A transform is a vector of five class labels: one of the eight quarter turns and reflections, then
the horizontal shift, vertical shift, horizontal zoom and vertical zoom. In the last four, 0 is
negative, 1 is the identity and 2 is positive.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from debias_vae.maths import shapes

CLASS_COUNTS = (8, 3, 3, 3, 3)

_SHIFT_FRACTION = 2 / 32  # of the image's side
_ZOOM_FACTOR = 1.15
# Training jitters the shifts and zooms, so that interpolation blur does not reveal their class.
_MAX_JITTER = 0.3

# The transforms used in scoring: the identity, three flips and two transpositions, with varied
# shifts and zooms.
TEST_TRANSFORMS = np.array(
    [[*map(int, labels)] for labels in ("01111", "10120", "22012", "31201", "40002", "72210")], "f4"
)


def sample_transforms(key: PRNGKeyArray, count: int) -> Float[Array, "count 5"]:
    """Sample transforms for training.

    Args:
      key: the PRNG key.
      count: the number of transforms.

    Returns:
      Uniformly distributed class labels, with jitter added.
    """
    label_key, jitter_key = jax.random.split(key)
    shape = (count, len(CLASS_COUNTS))
    labels = jax.random.randint(label_key, shape, 0, jnp.array([CLASS_COUNTS]))
    return labels + jax.random.uniform(jitter_key, shape, minval=-_MAX_JITTER, maxval=_MAX_JITTER)


def _round_to_labels(transform: Float[Array, " 5"]) -> Int[Array, " 5"]:
    return jnp.round(transform).astype(jnp.int32)


def _build_resampling_matrix(
    size: int, shift: Array, zoom: Array, flip: Array
) -> Float[Array, "S S"]:
    """Return the matrix that linearly interpolates one axis, with edge padding."""
    pixels, center = jnp.arange(size, dtype=jnp.float32), (size - 1) / 2
    offset = jnp.where(flip, center - pixels, pixels - center)
    source = center + offset / _ZOOM_FACTOR ** (zoom - 1.0) - _SHIFT_FRACTION * size * (shift - 1.0)
    return jax.nn.relu(1 - jnp.abs(source.clip(0, size - 1)[:, None] - pixels[None]))


def apply_transform(
    image: Float[Array, "S S C"], transform: Float[Array, " 5"]
) -> Float[Array, "S S C"]:
    """Resample an image under a transform.

    Args:
      image: a grayscale or RGB image.
      transform: the five class labels, with or without jitter.

    Returns:
      The transformed image.

    Raises:
      UserError: if `image` is not one square image with 1 or 3 channels.
    """
    shapes.require_square_image("image", image)
    symmetry, (shift_x, shift_y, zoom_x, zoom_y) = _round_to_labels(transform)[0], transform[1:]
    row_matrix = _build_resampling_matrix(len(image), shift_y, zoom_y, symmetry & 1)
    column_matrix = _build_resampling_matrix(len(image), shift_x, zoom_x, symmetry & 2)
    resampled = jnp.einsum("ah,hwc,bw->abc", row_matrix, image, column_matrix)
    return jnp.where(symmetry & 4, resampled.swapaxes(0, 1), resampled)


def log_prob(logits: Float[Array, " 20"], transform: Float[Array, " 5"]) -> Float[Array, ""]:
    """Compute the log-probability that a classifier assigns to a transform.

    Args:
      logits: the concatenated logits of five softmax heads, of sizes `CLASS_COUNTS`.
      transform: the five class labels, with or without jitter.

    Returns:
      The sum of the labels' log-probabilities.
    """
    heads = jnp.split(logits, np.cumsum(CLASS_COUNTS)[:-1])
    log_probs = [
        jax.nn.log_softmax(head)[_round_to_labels(transform)[i]] for i, head in enumerate(heads)
    ]
    return jnp.stack(log_probs).sum()
