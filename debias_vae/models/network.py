"""The base class of the VAE and the transform classifier, which is their training interface."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from debias_vae.devices import backend
from debias_vae.devices.convolutions import NATIVE, Convolutions
from debias_vae.models import batch_norm, layers

Variables = Mapping[str, Any]


class _LayerStack(nn.Module):
    conv: Sequence[Callable[[Array], Array]]
    norm: Sequence[batch_norm.BatchNormRelu]

    def __call__(self, x: Array, train: bool) -> Float[Array, "H W C N"]:
        for conv, norm in zip(self.conv, self.norm, strict=True):
            x = norm(conv(x), train)
        return x


class Network(nn.Module):
    """A model that `debias_vae.training` can fit.

    `model(x, model.sample_random_inputs(key, len(x)), train)` returns a log-probability for each
    image, which training maximizes.

    Attributes:
      channels: the number of image channels.
      image_size: the side of the images, a power of two.
      filters: `nf` of the paper's Table 2. The widest layer has four times as many channels.
      momentum: the decay rate of batch normalization's running statistics.
      convolutions: the implementation of the convolutions.
      axis_name: the mapped axis over which to average the batch statistics, if any.
    """

    channels: int
    image_size: int = 32
    filters: int = 32
    momentum: float = 0.99
    convolutions: Convolutions = NATIVE
    axis_name: str | None = None

    @property
    def widths(self) -> list[int]:
        """The number of channels at each resolution, from the highest to the lowest.

        The last three are those of Table 2. Each doubling of `image_size` prepends a layer that is
        half as wide.
        """
        depth = self.image_size.bit_length() - 3
        return [max(4 * self.filters >> level, 1) for level in reversed(range(depth))]

    @property
    def inference_batch_size(self) -> int:
        """The number of images in one device call outside training."""
        return backend.get_backend().inference_batch_size * 32 // self.image_size

    @nn.nowrap
    def build_stack(self, linear_layers: Sequence[Callable[[Array], Array]]) -> _LayerStack:
        """Chain linear layers, each followed by batch normalization and ReLU.

        Args:
          linear_layers: modules that return `[H, W, C, N]` activations.

        Returns:
          A module of `(x, train)`.
        """
        return _LayerStack(
            linear_layers,
            [batch_norm.BatchNormRelu(self.momentum, self.axis_name) for _ in linear_layers],
        )

    @nn.nowrap
    def build_encoder(self, *extra_layers: Callable[[Array], Array]) -> _LayerStack:
        """Build the strided convolutions that reduce an image to 4×4.

        Args:
          *extra_layers: linear layers to append.

        Returns:
          A module of `(x, train)`.
        """
        strided_layers = (
            layers.StridedConv(width, self.convolutions, transposed=False) for width in self.widths
        )
        return self.build_stack([*strided_layers, *extra_layers])

    @nn.nowrap
    def sample_random_inputs(self, key: PRNGKeyArray, count: int) -> Float[Array, "count D"]:
        """Sample the second argument of `__call__`. Subclasses implement this.

        Args:
          key: the PRNG key.
          count: the number of images.

        Returns:
          One row for each image.
        """
        raise NotImplementedError

    def init_layers(self, x: Float[Array, "N S S C"]) -> None:
        """Call every layer once, so that Flax creates its variables. Subclasses implement this.

        Args:
          x: images, of which only the shape matters.
        """
        raise NotImplementedError


def _create_dummy_input(model: Network) -> Float[Array, "1 S S C"]:
    return jnp.zeros((1, model.image_size, model.image_size, model.channels))


def init_variables(key: PRNGKeyArray, model: Network) -> Variables:
    """Initialize a model's variables, identically on every backend.

    Args:
      key: the PRNG key.
      model: the model.

    Returns:
      The `params` and `batch_stats` collections.
    """
    return model.clone(convolutions=NATIVE).init(
        key, _create_dummy_input(model), method="init_layers"
    )


@functools.partial(jax.jit, static_argnums=0)
def precompute_kernels(model: Network, variables: Variables) -> Variables:
    """Precompute the form of each kernel that is fastest for inference.

    Args:
      model: the model.
      variables: its variables.

    Returns:
      `variables` with an extra collection, which may be empty. Gradients do not flow from it to
      `params`.
    """
    _, precomputed = model.apply(
        variables,
        _create_dummy_input(model),
        method="init_layers",
        mutable=layers.PRECOMPUTED_COLLECTION,
    )
    return {layers.PRECOMPUTED_COLLECTION: {}, **variables, **precomputed}
