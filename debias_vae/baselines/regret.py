"""Likelihood regret (Xiao et al., 2020): the gain from fine-tuning the encoder on one image."""

from typing import Any

import jax
from jaxtyping import Array, Float

from debias_vae.baselines.inputs import BaselineInputs, ImageScores
from debias_vae.devices.cpu.convolutions import SINGLE_IMAGE
from debias_vae.maths import bounds
from debias_vae.models import likelihood, vae

STEPS = 100  # of Adam, for each image
LEARNING_RATE = 2e-4
WEIGHT_DECAY = 5e-5  # added to the gradient, as in PyTorch's Adam

# Of the inference batch size. Each image has its own encoder and Adam state, which should fit in
# the CPU cache.
_BATCH_SIZE_FRACTION = 1 / 32


def compute_finetuned_bound(
    model: vae.Vae,
    weights: likelihood.VaeWeights,
    x: Float[Array, "N S S C"],
    num_samples: int,
) -> Float[Array, " N"]:
    """Fine-tune a copy of the encoder on each image, and estimate its log-likelihood with it.

    The batch normalization statistics and the decoder are frozen.

    Args:
      model: the Flax module.
      weights: the trained weights.
      x: the images.
      num_samples: the number of importance samples.

    Returns:
      The importance-weighted bound under each image's fine-tuned posterior, in nats.
    """
    import optax

    single_image_model, params = model.clone(convolutions=SINGLE_IMAGE), weights.variables["params"]
    adam = optax.chain(optax.add_decayed_weights(WEIGHT_DECAY), optax.adam(LEARNING_RATE))
    key = jax.random.key(weights.seed + 1)  # independent of the noise that evaluates the bound

    def bind_encoder(encoder: Any) -> vae.Vae:
        return single_image_model.bind({**weights.variables, "params": {**params, **encoder}})

    def finetune_posterior(image: Float[Array, "S S C"]) -> bounds.Posterior:
        def compute_loss(encoder: Any, step: Array) -> Array:
            noise = bounds.sample_noise(key, step, model.latents)
            return -bind_encoder(encoder)(image[None], noise[None])[0]

        def update_encoder(step: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            encoder, state = carry
            updates, state = adam.update(jax.grad(compute_loss)(encoder, step), state, encoder)
            return optax.apply_updates(encoder, updates), state

        encoder = {name: tree for name, tree in params.items() if name.startswith("encoder")}
        encoder, _ = jax.lax.fori_loop(0, STEPS, update_encoder, (encoder, adam.init(encoder)))
        return jax.tree.map(lambda leaf: leaf[0], bind_encoder(encoder).encode(image[None]))

    decoder, posterior = model.bind(weights.variables), jax.vmap(finetune_posterior)(x)
    return likelihood.compute_sampled_bound(decoder, weights.seed, x, posterior, num_samples)


def score(inputs: BaselineInputs) -> ImageScores:
    """Compute the negative likelihood regret.

    Args:
      inputs: the images, and the model group "foreground".

    Returns:
      Each image's log-likelihood minus that after fine-tuning, in nats.
    """
    foreground = inputs.models["foreground"][0]
    batch_size = max(int(foreground.model.inference_batch_size * _BATCH_SIZE_FRACTION), 1)
    finetuned = foreground.execute(
        compute_finetuned_bound,
        inputs.pixels,
        num_samples=inputs.num_samples,
        batch_size=batch_size,
    )
    return inputs.log_likelihoods("foreground")[0] - finetuned
