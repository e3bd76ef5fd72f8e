"""The likelihood ratio (Ren et al., 2019), against a model trained on corrupted images."""

from debias_vae.baselines.inputs import BaselineInputs, ImageScores


def score(inputs: BaselineInputs) -> ImageScores:
    """Compute the log-likelihood ratio, `log p(x) - log p_background(x)`.

    Args:
      inputs: the images, and the model groups "foreground" and "background".

    Returns:
      One score per image, in nats.
    """
    return inputs.log_likelihoods("foreground")[0] - inputs.log_likelihoods("background")[0]
