"""The VAE of the paper's Table 2, for both training and scoring."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from debias_vae.config import Config, require_choice
from debias_vae.devices import backend
from debias_vae.maths import bounds
from debias_vae.maths.visible import VISIBLE, Visible
from debias_vae.models import layers, network

_MIN_POSTERIOR_SCALE = 1e-6  # keeps log q finite where softplus underflows
# On a CPU, this makes a categorical head process one image at a time, whose logits fit in cache.
_HEAD_CHUNK_COUNT = 64


class Vae(network.Network):
    """A DCGAN-style VAE, whose methods take and return images as `[N, S, S, C]`.

    Attributes:
      visible: the distribution p(x | z) of a pixel value.
      latents: the number of latent dimensions.
      sampled_block_count: the number of 2×2 pixel blocks from which training estimates
        log p(x | z), or 0 to use every pixel.
    """

    visible: Visible = VISIBLE["continuous_bernoulli"]
    latents: int = 20
    sampled_block_count: int = 0

    def setup(self) -> None:
        """Create the submodules, whose names are keys in saved detectors."""
        self.encoder = self.build_encoder()
        self.encoder_head = layers.ConvToVector(2 * self.latents)
        max_width, *widths = reversed(self.widths)
        transposed_layers = (
            layers.StridedConv(width, self.convolutions, transposed=True) for width in widths
        )
        self.decoder = self.build_stack([layers.ConvFromVector(max_width), *transposed_layers])
        chunk_size = max(self.inference_batch_size // _HEAD_CHUNK_COUNT, 1)
        self.decoder_head = layers.DecoderHead(
            self.channels, self.visible.outputs, self.convolutions, chunk_size
        )

    def encode(self, x: Float[Array, "N S S C"], train: bool = False) -> bounds.Posterior:
        """Compute the approximate posterior.

        Args:
          x: the preprocessed images.
          train: whether batch normalization is in training mode.

        Returns:
          q(z | x).
        """
        hidden = self.encoder(self.convolutions.move_batch_last(x), train)
        mean, raw_scale = jnp.split(self.encoder_head(hidden), 2, axis=1)
        return bounds.Posterior(mean, nn.softplus(raw_scale) + _MIN_POSTERIOR_SCALE)

    def decode(
        self,
        z: Float[Array, "N L"],
        output_fn: layers.OutputFn = lambda outputs: outputs,
        *images: Float[Array, "N S S C"],
        train: bool = False,
    ) -> Float[Array, "N S S C ..."]:
        """Decode latent codes and apply an elementwise function to the outputs.

        Args:
          z: the latent codes.
          output_fn: the elementwise function, by default the identity.
          *images: further arguments of `output_fn`.
          train: whether batch normalization is in training mode.

        Returns:
          `output_fn(outputs, *images)` for each pixel value.
        """
        return self.decoder_head(self.decoder(z, train), output_fn, *images)

    def log_likelihood(
        self, x: Float[Array, "N S S C"], z: Float[Array, "*samples N L"], train: bool = False
    ) -> Float[Array, "*samples N"]:
        """Compute log p(x | z).

        Args:
          x: the preprocessed images.
          z: one or more latent codes for each image.
          train: whether batch normalization is in training mode.

        Returns:
          The log-likelihood under each code, in nats per image.
        """
        tiled = jnp.broadcast_to(x, z.shape[:-1] + x.shape[1:]).reshape(-1, *x.shape[1:])
        values = self.decode(z.reshape(len(tiled), -1), self.visible.log_prob, tiled, train=train)
        return values.sum((1, 2, 3)).reshape(z.shape[:-1])

    def __call__(
        self, x: Float[Array, "N S S C"], random_inputs: Float[Array, "N L+M"], train: bool = False
    ) -> Float[Array, " N"]:
        """Estimate the ELBO from one latent sample.

        Args:
          x: the preprocessed images.
          random_inputs: standard normal noise, followed by the indices of any sampled blocks.
          train: whether batch normalization is in training mode.

        Returns:
          The ELBO of each image, in nats.
        """
        noise, block_indices = jnp.split(random_inputs, [self.latents], axis=1)

        def log_likelihood(z: Float[Array, "N L"]) -> Float[Array, " N"]:
            if not block_indices.size:
                return self.log_likelihood(x, z, train)
            hidden, indices = self.decoder(z, train), block_indices.astype(int)
            log_probs = self.decoder_head(hidden, self.visible.log_prob, x, block_indices=indices)
            return log_probs.mean((1, 2, 3)) * x[0].size

        return bounds.elbo(log_likelihood, self.encode(x, train), noise)

    @nn.nowrap
    def sample_random_inputs(self, key: PRNGKeyArray, count: int) -> Float[Array, "count L+M"]:
        """Sample the `random_inputs` of `__call__`.

        Args:
          key: the PRNG key.
          count: the number of images.

        Returns:
          For each image, standard normal noise and a stratified sample of block indices.
        """
        noise, strata = jax.random.normal(key, (count, self.latents)), self.sampled_block_count
        if not strata:
            return noise
        block_count = (self.image_size // 2) ** 2
        offsets = jax.random.randint(jax.random.fold_in(key, 1), (count, strata), 0, block_count)
        return jnp.concatenate(
            [noise, (offsets + block_count * jnp.arange(strata)[None]) // strata], 1
        )

    def init_layers(self, x: Float[Array, "N S S C"]) -> None:
        """Call every layer once.

        Args:
          x: images, of which only the shape matters.
        """
        self.decode(self.encode(x).mean)


def build_vae(config: Config, channels: int) -> Vae:
    """Build a VAE with the current backend's convolutions.

    Args:
      config: the architecture and the visible distribution.
      channels: the number of image channels.

    Returns:
      The unbound module.

    Raises:
      UserError: if `config.visible` is unknown.
    """
    require_choice("config.visible", config.visible, VISIBLE)
    # A categorical head costs ten times the other layers, and subsampling its blocks is unbiased.
    is_subsampled = VISIBLE[config.visible].outputs > 1 and config.categorical_share < 1
    block_count = math.ceil(config.categorical_share * (config.image_size // 2) ** 2)
    return Vae(
        channels,
        config.image_size,
        config.get_filter_count(channels),
        config.batch_norm_momentum,
        backend.get_backend().convolutions,
        visible=VISIBLE[config.visible],
        latents=config.latents,
        sampled_block_count=block_count if is_subsampled else 0,
    )
