"""Time the operations of a VAE with the paper's sizes, on random weights and images."""

import jax
import numpy as np
from jaxtyping import Float

import debias_vae
from benchmarks.harness.timing import Timer, time_call
from debias_vae.baselines.inputs import BaselineInputs
from debias_vae.models import likelihood
from debias_vae.training.trainer import Trainer, replicate

IMPORTANCE_SAMPLE_COUNT = 100

type Pixels = Float[np.ndarray, "N 32 32 C"]


class VaeTimers:
    """Builds timers for one VAE. Each timer makes an untimed call, then `repeats` timed ones."""

    def __init__(self, channel_count: int, repeats: int) -> None:
        self._config = debias_vae.load_config("paper")
        self._channel_count, self._repeats = channel_count, repeats
        self._vae = likelihood.create_untrained_vae(self._config, channel_count)

    def _generate_images(self, count: int) -> Pixels:
        return np.random.default_rng(0).random((count, 32, 32, self._channel_count), np.float32)

    def build_step_timer(self) -> Timer:
        """Build a timer of the training step that `train` uses, in milliseconds per step."""
        images = self._generate_images(4096)
        trainer = Trainer(self._vae.model, self._config, [0], images, images[:64])
        state, step_count = replicate(trainer.init_state()), trainer.steps_per_call

        def run_steps() -> None:
            nonlocal state
            state, _, _ = jax.block_until_ready(trainer.run_steps(state, 0, step_count))

        return lambda: 1e3 * time_call(run_steps, self._repeats, warmups=1) / step_count

    def build_likelihood_timer(self) -> Timer:
        """Build a timer of the bias-corrected likelihood, in milliseconds per image."""
        images = self._generate_images(2 * self._vae.model.inference_batch_size)

        def compute_likelihood() -> np.ndarray:
            inputs = BaselineInputs({"stretched": [self._vae]}, images, IMPORTANCE_SAMPLE_COUNT)
            return inputs.bias_corrected()

        return lambda: 1e3 * time_call(compute_likelihood, self._repeats, warmups=1) / len(images)
