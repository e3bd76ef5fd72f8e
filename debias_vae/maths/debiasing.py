"""The paper's correction for any VAE with a diagonal Gaussian posterior and a N(0, I) prior."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from debias_vae.config import require_choice
from debias_vae.errors import UserError
from debias_vae.maths import bounds, empirical, shapes, trees
from debias_vae.maths.visible import VISIBLE, continuous_bernoulli

_BATCH_SIZE = 256
_RANGE_TOLERANCE = 1e-3  # rounding error outside [0, 1]; less than half an intensity level


class Likelihoods(NamedTuple):
    """The scores of each image, in nats. Higher is more typical.

    Attributes:
      log_likelihood: the importance-weighted bound on log p(x).
      bias_corrected: `log_likelihood` minus the correction of equation 1.
    """

    log_likelihood: Float[Array, " N"]
    bias_corrected: Float[Array, " N"]


def _require_range(name: str, values: Array, is_valid: Array, requirement: str) -> None:
    """Raise a `UserError` with the range of `values` if `is_valid` is false and not traced."""
    with contextlib.suppress(jax.errors.ConcretizationTypeError):
        if not is_valid.all():
            low, high = jax.lax.stop_gradient((values.min(), values.max()))
            raise UserError(f"{name} has the range [{low:.4g}, {high:.4g}], but {requirement}.")


def _is_in_unit_range(images: Float[Array, "N ..."]) -> Bool[Array, "N ..."]:
    return jnp.abs(images - 0.5) <= 0.5 + _RANGE_TOLERANCE


def _require_unit_range(name: str, images: Float[Array, "N ..."]) -> None:
    requirement = (
        "must be in [0, 1]. Rescale or clip the images, and apply any other normalization "
        "inside `encode`"
    )
    _require_range(name, images, _is_in_unit_range(images), requirement)


def _require_positive_scale(scale: Float[Array, "N L"]) -> None:
    requirement = (
        "must be a positive standard deviation. For a log-variance, return "
        "jnp.exp(log_variance / 2)"
    )
    _require_range("encode's second result", scale, scale > 0, requirement)


def debias(
    encode: Callable[[Float[Array, "N H W C"]], tuple[Float[Array, "N L"], Float[Array, "N L"]]],
    decode: Callable[[Float[Array, "N L"]], Float[Array, "N ..."]],
    visible: str | Callable[[Array, Array], Array],
    *,
    training: Float[ArrayLike, "T H W C"] | None = None,
    num_samples: int = 100,
    logit_bound: float = continuous_bernoulli.LOGIT_BOUND,
    seed: int = 0,
) -> Callable[[Float[ArrayLike, "N H W C"]], Likelihoods]:
    """Build a function from images to a VAE's log-likelihood, before and after the correction.

    Args:
      encode: a function from images to the posterior's mean and standard deviation.
      decode: a function from latent codes to one logit for each pixel value, or 256 for a
        categorical decoder. The outputs of an image may be flattened.
      visible: `continuous_bernoulli`, `bernoulli`, `categorical` or `truncated_gaussian`, or a
        function from the decoder's outputs and the images to each pixel value's log-probability.
      training: the VAE's training images, for Algorithm 1. The two Bernoullis do not use them.
      num_samples: the number of importance samples.
      logit_bound: the maximum absolute logit of the continuous Bernoulli's perfect reconstruction.
      seed: the seed of the importance samples.

    Returns:
      A compiled function that also works under `jit` and `grad`. It takes float images in [0, 1],
      preprocessed as they were in training. It raises a `UserError` for images outside that range
      or a standard deviation that is not positive. Under `jit` or `vmap`, which hide the values,
      the scores of those images are NaN instead.

    Raises:
      UserError: if `visible` is unknown, `training` is required and missing, or an array has the
        wrong shape or range.
    """
    if isinstance(visible, str):
        require_choice("visible", visible, VISIBLE)
        log_prob, _, analytic_correction, output_count = VISIBLE[visible]
    else:
        log_prob, analytic_correction, output_count = visible, None, 0
    key = jax.random.key(seed)

    def compute_log_probs(
        x: Float[Array, "N H W C"], z: Float[Array, "N L"]
    ) -> Float[Array, "N H W C"]:
        outputs, shape = decode(z), x.shape + (output_count,) * (output_count > 1)
        if output_count and outputs.shape == (len(x), math.prod(shape[1:])):
            outputs = outputs.reshape(shape)
        is_valid = not output_count or outputs.shape == shape
        shapes.require_shape(is_valid, "decode(z)", f"{list(shape)}, or flat per image", outputs)
        values = log_prob(outputs, x)
        shapes.require_shape(values.shape == x.shape, "visible's result", f"{[*x.shape]}", values)
        return values

    @jax.jit
    def compute_level_statistics(
        x: Float[Array, "N H W C"], indices: Int[Array, " N"]
    ) -> tuple[empirical.LevelStatistics, Float[Array, "N L"]]:
        posterior = bounds.Posterior(*encode(x))
        log_probs = compute_log_probs(x, bounds.sample_rows(key, posterior, indices))
        return jax.vmap(empirical.accumulate_levels)(log_probs, x), posterior.scale

    def compute_checked_statistics(indices: Int[np.ndarray, " N"]) -> empirical.LevelStatistics:
        statistics, scale = compute_level_statistics(train_images[indices], indices)
        _require_positive_scale(scale)
        return statistics

    if training is not None:
        train_images = jnp.asarray(training)
        _require_unit_range("training", train_images)
    if analytic_correction is None:
        if training is None:
            raise UserError(
                f"visible={getattr(visible, '__name__', visible)} is corrected by Algorithm 1, "
                "but training=None. Pass the VAE's training images."
            )
        shapes.require_images("training", training, batched=True)
        table = empirical.fit_correction_table(
            compute_checked_statistics, len(train_images), _BATCH_SIZE
        )

    @jax.jit
    def score_batch(x: Float[Array, "N H W C"]) -> tuple[Likelihoods, Float[Array, "N L"]]:
        def log_likelihood(z: Float[Array, "1 N L"]) -> Float[Array, "1 N"]:
            return compute_log_probs(x, z[0]).sum((1, 2, 3))[None]

        posterior = bounds.Posterior(*encode(x))
        bound = bounds.importance_weighted_bound(key, log_likelihood, posterior, num_samples)
        bound = jnp.where(_is_in_unit_range(x).all((1, 2, 3)), bound, jnp.nan)
        correction = (
            analytic_correction(x, logit_bound)
            if analytic_correction
            else empirical.correction(table, x)
        )
        return Likelihoods(bound, bound - correction.sum((1, 2, 3))), posterior.scale

    def score_images(images: Float[ArrayLike, "N H W C"]) -> Likelihoods:
        shapes.require_images("images", images, batched=True)
        x = jnp.asarray(images)
        _require_unit_range("images", x)
        likelihoods, scale = trees.concatenate_trees(
            score_batch(x[i : i + _BATCH_SIZE]) for i in range(0, len(x), _BATCH_SIZE)
        )
        _require_positive_scale(scale)
        return likelihoods

    return score_images
