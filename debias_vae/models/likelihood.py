"""A trained VAE and the paper's two scores: the log-likelihood, and equation 1's correction."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from debias_vae.config import Config
from debias_vae.devices import backend, executor
from debias_vae.maths import bounds, empirical, shapes, stretch
from debias_vae.models import layers, network, vae


class VaeWeights(NamedTuple):
    """The traced arguments of the pure scoring functions.

    Attributes:
      variables: the Flax variables.
      table: the correction table of Algorithm 1, or None if the correction is analytic.
      logit_bound: the maximum absolute logit of the continuous Bernoulli's perfect reconstruction.
      seed: the seed of the latent samples.
    """

    variables: network.Variables
    table: Float[np.ndarray, "256 C"] | None
    logit_bound: float
    seed: int


def preprocess_images(config: Config, pixels: Float[shapes.AnyArray, "N S S C"]) -> shapes.AnyArray:
    """Convert resized images to a network's inputs.

    Args:
      config: the config that the network is trained with.
      pixels: the images, in [0, 1].

    Returns:
      The images, contrast-stretched if `config.contrast_stretch` is set.
    """
    return stretch.contrast_stretch(pixels) if config.contrast_stretch else pixels


def compute_pixel_correction(
    model: vae.Vae, weights: VaeWeights, x: Float[Array, "N S S C"]
) -> Float[Array, "N S S C"]:
    """Compute the correction of equation 1 for each pixel value.

    Args:
      model: the unbound module.
      weights: its weights.
      x: the preprocessed images.

    Returns:
      The log-probability of each value under a perfect reconstruction.
    """
    if model.visible.correction:
        # XLA vectorizes a loop along its last axis, which must be longer than three channels.
        return model.visible.correction(x.reshape(len(x), -1), weights.logit_bound).reshape(x.shape)
    return empirical.correction(jnp.asarray(weights.table), x)


def log_likelihood(
    model: vae.Vae, weights: VaeWeights, x: Float[Array, "N S S C"], num_samples: int
) -> Float[Array, " N"]:
    """Compute the importance-weighted bound on log p(x).

    Args:
      model: the unbound module.
      weights: its weights.
      x: the preprocessed images.
      num_samples: the number of importance samples.

    Returns:
      The bound for each image, in nats.
    """
    module = model.bind(weights.variables)
    return compute_sampled_bound(module, weights.seed, x, module.encode(x), num_samples)


def compute_sampled_bound(
    module: vae.Vae, seed: int, x: Array, posterior: bounds.Posterior, num_samples: int
) -> Float[Array, " N"]:
    """Compute the importance-weighted bound under a given posterior.

    Args:
      module: a VAE that is bound to its variables.
      seed: the seed of the importance samples.
      x: the preprocessed images.
      posterior: the proposal distribution of each image.
      num_samples: the number of importance samples.

    Returns:
      The bound for each image, in nats.
    """
    # With few images, several samples of each make up the decoder's batch.
    chunk_size = min(max(module.inference_batch_size // len(x), 1), num_samples)
    decode = functools.partial(module.log_likelihood, x)
    key = jax.random.key(seed)
    return bounds.importance_weighted_bound(key, decode, posterior, num_samples, chunk_size)


def _compute_image_correction(model: vae.Vae, weights: VaeWeights, x: Array) -> Float[Array, " N"]:
    return compute_pixel_correction(model, weights, x).sum((1, 2, 3))


def _compute_level_statistics(
    model: vae.Vae, weights: VaeWeights, x: Array, indices: Int[Array, " N"]
) -> empirical.LevelStatistics:
    """Return each image's statistics for Algorithm 1, at a latent code seeded by its index."""
    module, key = model.bind(weights.variables), jax.random.key(weights.seed)
    z = bounds.sample_rows(key, module.encode(x), indices)
    log_probs = module.decode(z, model.visible.log_prob, x)
    return jax.vmap(empirical.accumulate_levels)(log_probs, x)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TrainedVae:
    """A VAE with its variables, whose methods take the result of `preprocess_images`.

    Attributes:
      config: the config that it was trained with.
      channels: the number of image channels.
      variables: the Flax variables.
      table: the correction table of Algorithm 1, or None if the correction is analytic.
    """

    config: Config = dataclasses.field(metadata={"static": True})
    channels: int = dataclasses.field(metadata={"static": True})
    variables: network.Variables
    table: Float[np.ndarray, "256 C"] | None = None

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickle the fields, without the cached device arrays."""
        return TrainedVae, (self.config, self.channels, self.variables, self.table)

    @functools.cached_property
    def model(self) -> vae.Vae:
        """The unbound Flax module."""
        return vae.build_vae(self.config, self.channels)

    @functools.cached_property
    def weights(self) -> VaeWeights:
        """The weights, with precomputed kernels."""
        is_precomputed = layers.PRECOMPUTED_COLLECTION in self.variables
        variables = (
            self.variables
            if is_precomputed
            else network.precompute_kernels(self.model, self.variables)
        )
        return VaeWeights(variables, self.table, self.config.logit_bound, self.config.seed)

    def precompute_kernels(self) -> Self:
        """Return a copy whose `variables` include the precomputed kernels, to pass into jit."""
        return dataclasses.replace(self, variables=self.weights.variables)

    def get_batch_size(self, image_count: int, num_samples: int) -> int:
        """Choose the rows of a device call. Each padding row would be decoded for every sample.

        Args:
          image_count: the number of images to score.
          num_samples: the number of importance samples.

        Returns:
          The batch size.
        """
        return 4 if image_count <= 32 and num_samples >= 16 else self.model.inference_batch_size

    @functools.cached_property
    def execute(self) -> executor.BatchExecutor:
        """An executor of `function(model, weights, images)` on the local devices."""
        return executor.BatchExecutor(self.model, self.weights, self.model.inference_batch_size)

    def log_likelihood(self, x: Float[np.ndarray, "N S S C"], num_samples: int) -> np.ndarray:
        """Compute the importance-weighted bound on log p(x).

        Args:
          x: the preprocessed images.
          num_samples: the number of importance samples.

        Returns:
          The bound for each image, in nats.
        """
        batch_size = self.get_batch_size(len(x), num_samples)
        return self.execute(log_likelihood, x, num_samples=num_samples, batch_size=batch_size)

    def correction(self, x: Float[np.ndarray, "N S S C"]) -> np.ndarray:
        """Compute the term that equation 1 subtracts from the log-likelihood.

        Args:
          x: the preprocessed images.

        Returns:
          The correction of each image, in nats.
        """
        return self.execute(_compute_image_correction, x)

    def fit_correction(self, train_images: Float[np.ndarray, "N S S C"]) -> Self:
        """Run Algorithm 1, unless the visible distribution has an analytic correction.

        Args:
          train_images: all preprocessed training images.

        Returns:
          A VAE that is ready to compute `correction`.
        """
        if self.model.visible.correction:
            return self
        table = empirical.fit_correction_table(
            lambda indices: self.execute(_compute_level_statistics, train_images[indices], indices),
            len(train_images),
            4096,
        )
        return dataclasses.replace(self, table=np.asarray(table))


def compute_paper_scores(
    trained: TrainedVae, pixels: Float[shapes.AnyArray, "N S S C"], num_samples: int
) -> dict[str, Float[Array, " N"]]:
    """Compute the paper's two scores. This is a pure JAX function.

    Args:
      trained: the VAE, with precomputed kernels.
      pixels: the resized images, not stretched.
      num_samples: the number of importance samples.

    Returns:
      `log_likelihood` and `bias_corrected`, in nats for each image.
    """
    arguments = trained.model, trained.weights, preprocess_images(trained.config, pixels)
    bound = log_likelihood(*arguments, num_samples)
    return {
        "log_likelihood": bound,
        "bias_corrected": bound - _compute_image_correction(*arguments),
    }


def create_untrained_vae(config: Config, channels: int) -> TrainedVae:
    """Create a randomly initialized VAE, for timing.

    Args:
      config: the architecture and the visible distribution.
      channels: the number of image channels.

    Returns:
      A VAE without a correction table.
    """
    initialize = functools.partial(network.init_variables, model=vae.build_vae(config, channels))
    return TrainedVae(config, channels, backend.jit_unoptimized(initialize)(jax.random.key(0)))
