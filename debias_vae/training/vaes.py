"""Train VAEs on preprocessed images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from debias_vae.config import Config
from debias_vae.models import likelihood, vae
from debias_vae.training import loop, step


class TrainingSpec(NamedTuple):
    """The settings of VAEs that are trained together, one per seed."""

    config: Config
    seeds: Sequence[int]
    corruption: step.Corruption = step.NO_CORRUPTION


def train_vaes(
    spec: TrainingSpec,
    train_images: Float[np.ndarray, "N S S C"],
    validation_images: Float[np.ndarray, "V S S C"],
    workdir: Path | None = None,
    name: str = "vae",
) -> list[likelihood.TrainedVae]:
    """Train one VAE per seed.

    Args:
      spec: the config, seeds and corruption.
      train_images: the training split, after `likelihood.preprocess_images`.
      validation_images: the validation split, preprocessed likewise.
      workdir: the directory for checkpoints and logs, or None. A run saved there is resumed.
      name: the models' name in paths and progress messages.

    Returns:
      The VAE with the lowest validation loss, for each seed.

    Raises:
      UserError: as `loop.train_model` does.
    """
    (config, seeds, corruption), channels = spec, train_images.shape[-1]
    if corruption.mutation_rate:  # validate on the training distribution
        key = jax.random.key(config.seed)
        validation_images = np.asarray(
            step.mutate_pixels(key, validation_images, corruption.mutation_rate)
        )
    model = vae.build_vae(config, channels)
    members = loop.train_model(
        model, config, train_images, validation_images, seeds, workdir, name, corruption
    )
    return [likelihood.TrainedVae(config, channels, member.variables) for member in members]
