"""Features of small images from the VAE, the transform classifier and the spectrum, in pure JAX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from debias_vae.config import Config
from debias_vae.data import pixels
from debias_vae.maths import blur, bounds, spectra, transforms
from debias_vae.maths.shapes import AnyArray
from debias_vae.models import likelihood, transform_classifier
from debias_vae.models.network import Variables

_WINDOW_SIZE = 4  # side of the squares over which the largest local error is taken


class Networks(NamedTuple):
    """The trained networks, and their fixed inputs."""

    vae: likelihood.TrainedVae
    classifier: Variables
    test_transforms: Float[AnyArray, "K 5"]
    # The first importance sample's noise. Zero or None decodes the posterior's mean.
    latent_noise: Float[AnyArray, " L"] | None
    white_level: float


class Features(NamedTuple):
    """One row for each image."""

    scores: dict[str, Float[AnyArray, " N"]]  # in nats
    vectors: dict[str, Float[AnyArray, "N _"]]  # for mixtures to score
    error_map: Float[AnyArray, "N S S"]
    likelihoods: dict[str, Float[Array, " N"]]  # the paper's scores, with that code as one sample


def _compute_residual_features(
    x: Float[Array, "S S C"], decoded: Float[Array, "S S C"], error_map: Float[Array, "S S"]
) -> Float[Array, " D"]:
    residual, window_count, values = x - decoded, len(x) // _WINDOW_SIZE, x.ravel()
    local_errors = (residual**2).reshape(window_count, _WINDOW_SIZE, window_count, -1).mean((1, 3))
    saturated = jax.nn.relu(1 - 255 * jnp.stack([values, 1 - values])).mean(1)
    errors = jnp.stack([jnp.arcsinh(error_map.sum()), jnp.log(local_errors.max() + 1e-4)])
    return jnp.concatenate(
        [spectra.compute_band_energies(residual), errors, saturated, values.mean(keepdims=True)]
    )


def _compute_texture_features(image: Float[Array, "S S C"]) -> Float[Array, " D"]:
    values = image.ravel()
    levels = jnp.stack([jnp.log(values.std() + 0.005), values.min(), values.max()])
    spectrum = spectra.compute_band_energies(image), spectra.compute_color_correlations(image)
    return jnp.concatenate([*spectrum, spectra.compute_opponent_planes(image).mean((1, 2)), levels])


def _classify_transforms(
    config: Config, networks: Networks, x: Float[Array, "N S S C"]
) -> Float[Array, "N K 20"]:
    """Return the classifier's logits for each image under each test transform."""
    module = transform_classifier.build_classifier(config, x.shape[-1]).bind(networks.classifier)
    apply_one, choices = jax.vmap(transforms.apply_transform, (0, None)), networks.test_transforms
    if len(x) * len(choices) > 2 * module.inference_batch_size:
        return jax.lax.map(lambda choice: module.logits(apply_one(x, choice)), choices).swapaxes(
            0, 1
        )
    transformed = jax.vmap(apply_one, (None, 0), 1)(x, choices)
    return module.logits(transformed.reshape(-1, *x.shape[1:])).reshape(len(x), len(choices), -1)


def compute_features(
    config: Config, networks: Networks, images: Float[AnyArray, "N S S C"]
) -> Features:
    """Run each network once. The VAE's pass also gives the paper's scores.

    Args:
      config: the detector's.
      networks: with precomputed kernels.
      images: the square view, not stretched.

    Returns:
      The features of each image.
    """
    model, weights = networks.vae.model, networks.vae.weights
    noise = jnp.zeros(config.latents) if networks.latent_noise is None else networks.latent_noise
    images = pixels.convert_channels(images, networks.vae.channels)
    x, module = likelihood.preprocess_images(config, images), model.bind(weights.variables)

    def read_outputs(outputs: Array, x: Array) -> tuple[Array, Array]:
        return model.visible.log_prob(outputs, x), model.visible.mean(outputs)

    posterior, correction = module.encode(x), likelihood.compute_pixel_correction(model, weights, x)
    log_probs, decoded = module.decode(posterior.sample(noise), read_outputs, x)
    log_likelihood = log_probs.sum((1, 2, 3)) + bounds.log_prior_ratio(posterior, noise)
    error_map = (correction - log_probs).sum(-1)  # nats short of a perfect reconstruction
    logits = _classify_transforms(config, networks, x)
    class_log_probs = jax.vmap(jax.vmap(transforms.log_prob), (0, None))(
        logits, networks.test_transforms
    )
    blur_matrix = blur.build_blur_matrix(config.image_size, 1.0, "reflect")
    return Features(
        scores={
            "likelihood": error_map.sum((1, 2)) + bounds.kl_divergence(posterior),
            "pose": -class_log_probs.sum(1),
        },
        vectors={
            "residual": jax.vmap(_compute_residual_features)(x, decoded, error_map),
            "texture": jax.vmap(_compute_texture_features)(images / networks.white_level),
            "layout": logits.reshape(len(x), -1),
        },
        error_map=jnp.einsum("nhw,ah,bw->nab", error_map, blur_matrix, blur_matrix),
        likelihoods={
            "log_likelihood": log_likelihood,
            "bias_corrected": log_likelihood - correction.sum((1, 2, 3)),
        },
    )
