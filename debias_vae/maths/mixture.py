"""A Gaussian mixture whose capacity follows the amount of data."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

_MAX_COMPONENTS = 5
_MIN_ROWS_PER_FEATURE = 3  # for each component
_SHRINKAGE = 0.05  # added to the covariance's diagonal, times the features per row
_RIDGE = 0.015  # added to it for any number of rows
_STD_OFFSET, _MIN_STD = 1e-3, 5e-3  # keep a constant feature's rounding errors insignificant


class Mixture(NamedTuple):
    """A mixture whose component k is `N(0, I)` in `(x - means[k]) @ whiteners[k]`."""

    means: Float[np.ndarray, "K D"]
    whiteners: Float[np.ndarray, "K D D"]
    log_scales: Float[np.ndarray, " K"]  # log of the weight times the normalizing constant


def fit_mixture(x: Float[np.ndarray, "N D"], seed: int) -> Mixture:
    """Fit a mixture by expectation maximization.

    Args:
      x: the samples. A small sample gives one Gaussian, shrunk toward independent features.
      seed: the random seed of the initialization.

    Returns:
      The mixture, in float32.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import threadpool_limits

    row_count, width = x.shape
    mean, std = x.mean(0, dtype=float), (x.std(0, dtype=float) + _STD_OFFSET).clip(_MIN_STD)
    components = int(np.clip(row_count // (_MIN_ROWS_PER_FEATURE * width), 1, _MAX_COMPONENTS))
    ridge = _RIDGE + _SHRINKAGE * width * components / row_count
    mixture = GaussianMixture(components, reg_covar=ridge, max_iter=15, random_state=seed)
    # A few iterations suffice. The BLAS threads of NumPy and SciPy contend on such small matrices.
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        threadpool_limits(1),
    ):
        mixture.fit(((x - mean) / std).astype(np.float32))
    whiteners = mixture.precisions_cholesky_ / std[:, None]
    log_determinants = np.log(np.diagonal(whiteners, axis1=1, axis2=2)).sum(1)
    log_scales = np.log(mixture.weights_) + log_determinants - width / 2 * np.log(2 * np.pi)
    fields = (mean + std * mixture.means_, whiteners, log_scales)
    return Mixture(*(field.astype(np.float32) for field in fields))


def log_density(mixture: Mixture, x: Float[np.ndarray, "N D"]) -> Float[np.ndarray, " N"]:
    """Return the log-density of each row of `x`.

    Args:
      mixture: the distribution.
      x: a NumPy array, which is evaluated in float64, or a JAX array.

    Returns:
      One value for each row. Each has its own products, so it does not depend on the other rows.
    """
    xp: Any = x.__array_namespace__()
    offsets = x.astype(float)[None] - mixture.means[:, None]
    whitened = (offsets[:, :, None] @ mixture.whiteners.astype(float)[:, None])[:, :, 0]
    return xp.logaddexp.reduce(mixture.log_scales[:, None] - 0.5 * (whitened**2).sum(2))
