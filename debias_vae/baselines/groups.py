"""The model groups of the baselines, whose authors define them on unstretched images."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from debias_vae.config import Config
from debias_vae.models.likelihood import TrainedVae
from debias_vae.training import step, vaes

Models = Mapping[str, Sequence[TrainedVae]]  # the members of each group, by its name


def _make_unstretched_config(config: Config) -> Config:
    return dataclasses.replace(config, contrast_stretch=False)


def _make_foreground_config(config: Config) -> Config:
    """Return the config of Xiao et al.'s model, whose discrete likelihood is a code length."""
    return dataclasses.replace(
        _make_unstretched_config(config),
        visible=config.baseline_visible or config.visible,
        latents=config.baseline_latents or config.latents,
    )


GROUPS: Mapping[str, Callable[[Config], vaes.TrainingSpec]] = {
    "plain": lambda c: vaes.TrainingSpec(_make_unstretched_config(c), [c.seed]),
    # WAIC's ensemble is these and the "plain" model.
    "ensemble": lambda c: vaes.TrainingSpec(
        _make_unstretched_config(c), range(c.seed + 1, c.seed + c.ensemble_size)
    ),
    "foreground": lambda c: vaes.TrainingSpec(_make_foreground_config(c), [c.seed]),
    "background": lambda c: vaes.TrainingSpec(
        _make_foreground_config(c),
        [c.seed],
        step.Corruption(c.background_mutation, c.background_l2),
    ),
}
