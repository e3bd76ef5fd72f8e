"""A second VAE encoder, trained to predict the geometric transform applied to an inlier.

That task requires the content and layout of the inliers, so the classifier fails on images that
share only their texture. The idea is from Golan and El-Yaniv (2018).
"""

import math

import flax.linen as nn
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from debias_vae.config import Config
from debias_vae.devices import backend
from debias_vae.maths import transforms
from debias_vae.models import layers, network


class _HiddenLayer(layers.ConvToVector):
    def __call__(self, x: Float[Array, "4 4 C N"]) -> Float[Array, "1 1 features N"]:
        return super().__call__(x).T[None, None]


class TransformClassifier(network.Network):
    """A classifier of the transforms in `maths.transforms`."""

    def setup(self) -> None:
        """Create the submodules, whose names are keys in saved detectors."""
        self.encoder = self.build_encoder(_HiddenLayer(self.widths[-1]))
        self.head = nn.Dense(sum(transforms.CLASS_COUNTS))

    def logits(self, x: Float[Array, "N S S C"], train: bool = False) -> Float[Array, "N 20"]:
        """Predict which transform was applied to each image.

        Args:
          x: the transformed images.
          train: whether batch normalization is in training mode.

        Returns:
          The logits for `transforms.log_prob`.
        """
        return self.head(self.encoder(self.convolutions.move_batch_last(x), train)[0, 0].T)

    def __call__(
        self, x: Float[Array, "N S S C"], targets: Float[Array, "N 5"], train: bool = False
    ) -> Float[Array, " N"]:
        """Transform each image and classify the result.

        Args:
          x: the original images.
          targets: the transform to apply to each image.
          train: whether batch normalization is in training mode.

        Returns:
          The log-probability assigned to each target.
        """
        logits = self.logits(jax.vmap(transforms.apply_transform)(x, targets), train)
        return jax.vmap(transforms.log_prob)(logits, targets)

    @nn.nowrap
    def sample_random_inputs(self, key: PRNGKeyArray, count: int) -> Float[Array, "count 5"]:
        """Sample the `targets` of `__call__`.

        Args:
          key: the PRNG key.
          count: the number of images.

        Returns:
          One transform for each image.
        """
        return transforms.sample_transforms(key, count)

    def init_layers(self, x: Float[Array, "N S S C"]) -> None:
        """Call every layer once.

        Args:
          x: images, of which only the shape matters.
        """
        self.logits(x)


def build_classifier(config: Config, channels: int) -> TransformClassifier:
    """Build a transform classifier with the current backend's convolutions.

    Args:
      config: the detector's config.
      channels: the number of image channels.

    Returns:
      The unbound module.
    """
    return TransformClassifier(
        channels=channels,
        image_size=config.image_size,
        filters=math.ceil(config.pose_width * config.filters),
        momentum=config.batch_norm_momentum,
        convolutions=backend.get_backend().convolutions,
    )
