"""The Watanabe-Akaike information criterion of an ensemble (Choi et al., 2018)."""

import numpy as np

from debias_vae.baselines.inputs import BaselineInputs, ImageScores


def score(inputs: BaselineInputs) -> ImageScores:
    """Compute WAIC over the ensemble.

    Args:
      inputs: the images, and the model groups "plain" and "ensemble".

    Returns:
      For each image, the mean of the members' log-likelihoods minus their population variance.
    """
    members = np.concatenate([inputs.log_likelihoods("plain"), inputs.log_likelihoods("ensemble")])
    return members.mean(0) - members.var(0)
