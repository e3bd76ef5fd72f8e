"""The argument of every baseline and custom score function."""

import dataclasses

import numpy as np
from jaxtyping import Float

from debias_vae.baselines.groups import Models
from debias_vae.config import Config
from debias_vae.models.likelihood import TrainedVae, preprocess_images

ImageScores = Float[np.ndarray, " N"]  # one for each image; higher is more typical


@dataclasses.dataclass(frozen=True)
class BaselineInputs:
    """Resized images and the models that score them, with each likelihood cached.

    Attributes:
      models: the groups of `groups.GROUPS`, and the paper's own VAE as "stretched".
      pixels: the images in [0, 1], without contrast stretching.
      num_samples: the number of importance samples per likelihood.
      likelihood_cache: the log-likelihoods of `pixels` computed so far, by model.
    """

    models: Models
    pixels: Float[np.ndarray, "N S S C"]
    num_samples: int
    likelihood_cache: dict[TrainedVae, np.ndarray] = dataclasses.field(default_factory=dict)
    _preprocessed: dict[Config, np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    def seen_by(self, model: TrainedVae) -> Float[np.ndarray, "N S S C"]:
        """Preprocess the images for a model.

        Args:
          model: a member of `models`.

        Returns:
          `pixels`, contrast-stretched if the model was trained that way.
        """
        if model.config not in self._preprocessed:
            self._preprocessed[model.config] = preprocess_images(model.config, self.pixels)
        return self._preprocessed[model.config]

    def log_likelihoods(self, group: str) -> Float[np.ndarray, "members N"]:
        """Estimate the images' log-likelihoods under each model of a group.

        Args:
          group: a key of `models`.

        Returns:
          The importance-weighted bounds, in nats.
        """
        for member in self.models[group]:
            if member not in self.likelihood_cache:
                self.likelihood_cache[member] = member.log_likelihood(
                    self.seen_by(member), self.num_samples
                )
        return np.array([self.likelihood_cache[member] for member in self.models[group]], float)

    def bias_corrected(self, group: str = "stretched") -> ImageScores:
        """Compute the bias-corrected log-likelihood, the paper's equation 1.

        Args:
          group: a key of `models`. Its first model is used.

        Returns:
          One score per image, in nats.
        """
        model = self.models[group][0]
        return self.log_likelihoods(group)[0] - model.correction(self.seen_by(model))
