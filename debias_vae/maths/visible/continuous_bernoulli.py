"""The continuous Bernoulli distribution and its analytic correction (Appendix B).

The parameter is logit(λ), because λ itself rounds to 1 at logits far smaller than the optimal
logits of black and white pixels.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from debias_vae.maths import shapes

DECODER_CLIP = 15.94  # logit(1 - 2⁻²³): the paper's decoder keeps λ inside float32's open interval
LOGIT_BOUND = 36.0  # float64's limit in the paper's search for λ*, on which its results depend

# The closed forms cancel catastrophically near logit 0. Taylor series replace them below this.
_SERIES_THRESHOLD = 1.0
_NEWTON_STEP_COUNT = 3


def _split_branches(logit: Array) -> tuple[Array, Array, Array]:
    """Return the series branch's mask, and an argument for each branch with a finite gradient."""
    use_series = jnp.abs(logit) < _SERIES_THRESHOLD
    return (
        use_series,
        jnp.where(use_series, logit, 0.0),
        jnp.where(use_series, _SERIES_THRESHOLD, jnp.abs(logit)),
    )


def mean(logit: Float[Array, "*pixels"]) -> Float[Array, "*pixels"]:
    """Compute the decoded pixel values.

    Args:
      logit: logit(λ).

    Returns:
      The mean x̂.
    """
    use_series, series_logit, magnitude = _split_branches(logit)
    s = series_logit**2
    series = 0.5 + series_logit * (1 / 12 - s * (1 / 720 - s * (1 / 30240 - s / 1209600)))
    decay = jnp.exp(-magnitude)
    edge_distance = 1 / magnitude - decay / (1 - decay)
    return jnp.where(use_series, series, jnp.where(logit < 0, edge_distance, 1 - edge_distance))


def variance(logit: Float[Array, "*pixels"]) -> Float[Array, "*pixels"]:
    """Compute the variance, which is also the derivative of `mean`.

    Args:
      logit: logit(λ).

    Returns:
      The variance of each pixel value.
    """
    use_series, series_logit, magnitude = _split_branches(logit)
    s = series_logit**2
    series = 1 / 12 - s * (1 / 240 - s * (1 / 6048 - s * (1 / 172800 - s / 5322240)))
    decay = jnp.exp(-magnitude)
    return jnp.where(use_series, series, 1 / magnitude**2 - decay / (1 - decay) ** 2)


def log_prob(logit: Float[Array, "*pixels"], x: Float[Array, "*pixels"]) -> Float[Array, "*pixels"]:
    """Compute equation 2, `log C(λ) + x log λ + (1 - x) log(1 - λ)`.

    Args:
      logit: logit(λ).
      x: the pixel values, in [0, 1].

    Returns:
      The log-density of each pixel value.

    Raises:
      UserError: if the shapes do not match, or `x` is an integer array.
    """
    shapes.require_matching_outputs(jnp.shape(logit), x)
    use_series, series_logit, magnitude = _split_branches(logit)
    s = series_logit**2
    series = series_logit * (x - 0.5) - s * (
        1 / 24 - s * (1 / 2880 - s * (1 / 181440 - s / 9676800))
    )
    closed_form = logit * jnp.where(logit < 0, x, x - 1) + jnp.log(
        magnitude / (1 - jnp.exp(-magnitude))
    )
    return jnp.where(use_series, series, closed_form)


def optimal_logit(
    x: Float[Array, "*pixels"], bound: float = LOGIT_BOUND
) -> Float[Array, "*pixels"]:
    """Maximize `log_prob(logit, x)` by Newton's method on `mean(logit) = x`.

    Args:
      x: the pixel values, in [0, 1].
      bound: the maximum absolute logit. Without one, the density at 0 and 1 is unbounded.

    Returns:
      The maximizer logit(λ*) for each pixel value.
    """
    # By symmetry, solve for min(x, 1 - x), where float32 resolves the distance to the edge.
    edge_distance = jnp.maximum(jnp.where(x < 0.5, x, 1 - x), 0.25 / (1 + bound))
    logit = 1 / (1 - edge_distance) - 1 / edge_distance
    for _ in range(_NEWTON_STEP_COUNT):
        logit -= (mean(logit) - edge_distance) / variance(logit)
    return jnp.where(x < 0.5, 1, -1) * jnp.maximum(logit, -bound)


def correction(x: Float[Array, "*pixels"], bound: float = LOGIT_BOUND) -> Float[Array, "*pixels"]:
    """Compute `log p(x; λ*)` of equation 1.

    Args:
      x: the pixel values, in [0, 1].
      bound: the maximum absolute logit.

    Returns:
      The log-density of each pixel value under a perfect reconstruction.

    Raises:
      UserError: if `x` is an integer array.
    """
    # By the envelope theorem, the gradient of a maximum does not depend on that of the maximizer.
    return log_prob(jax.lax.stop_gradient(optimal_logit(x, bound)), x)


def decoder_log_prob(
    outputs: Float[Array, "*pixels"], x: Float[Array, "*pixels"]
) -> Float[Array, "*pixels"]:
    """Compute `log_prob` from a decoder's outputs, clipped as in the paper's code.

    Args:
      outputs: the decoder's logits, before clipping to ±`DECODER_CLIP`.
      x: the pixel values, in [0, 1].

    Returns:
      The log-density of each pixel value.

    Raises:
      UserError: if the shapes do not match, or `x` is an integer array.
    """
    return log_prob(outputs.clip(-DECODER_CLIP, DECODER_CLIP), x)


def decoder_mean(outputs: Float[Array, "*pixels"]) -> Float[Array, "*pixels"]:
    """Compute `mean` from a decoder's outputs, clipped as in the paper's code.

    Args:
      outputs: the decoder's logits, before clipping to ±`DECODER_CLIP`.

    Returns:
      The mean x̂.
    """
    return mean(outputs.clip(-DECODER_CLIP, DECODER_CLIP))
