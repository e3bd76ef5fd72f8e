"""The visible distributions p(x | z), each with its bias correction.

Every function is elementwise over pixel values in [0, 1], so it accepts any array layout.
To add a distribution, write a module with these functions and add an entry to `VISIBLE`.
"""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from debias_vae.maths.visible import (
    bernoulli,
    categorical,
    continuous_bernoulli,
    truncated_gaussian,
)


class Visible(NamedTuple):
    """A distribution over one pixel value, parameterized by the decoder's outputs.

    Attributes:
      log_prob: a function from `(outputs, x)` to the log-probability of each pixel value.
      mean: a function from outputs to the expected pixel values.
      correction: a function from `(x, logit_bound)` to the log-probability of a perfect
        reconstruction, or None to use Algorithm 1.
      outputs: the number of decoder outputs per pixel value. More than one add a last axis.
    """

    log_prob: Callable[[Array, Array], Array]
    mean: Callable[[Array], Array]
    correction: Callable[[Array, float], Array] | None = None
    outputs: int = 1


VISIBLE = {
    "continuous_bernoulli": Visible(
        continuous_bernoulli.decoder_log_prob,
        continuous_bernoulli.decoder_mean,
        continuous_bernoulli.correction,
    ),
    "bernoulli": Visible(bernoulli.log_prob, bernoulli.mean, lambda x, _: bernoulli.correction(x)),
    "categorical": Visible(categorical.log_prob, categorical.mean, outputs=categorical.LEVELS),
    "truncated_gaussian": Visible(truncated_gaussian.log_prob, truncated_gaussian.mean),
}
