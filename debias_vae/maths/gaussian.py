"""A low-rank Gaussian with closed-form leave-one-group-out distances."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_SHRINKAGE = 0.2  # the ridge, as a fraction of the mean eigenvalue
_MIN_RIDGE = 1e-8  # for identical rows


class Gaussian(NamedTuple):
    """A Gaussian with the covariance `axes @ diag(variances) @ axes.T + ridge * I`."""

    mean: Float[np.ndarray, " D"]
    axes: Float[np.ndarray, "D R"]
    variances: Float[np.ndarray, " R"]
    ridge: Float[np.ndarray, ""]


def squared_distance(gaussian: Gaussian, x: Float[np.ndarray, "N D"]) -> Float[np.ndarray, " N"]:
    """Return the squared Mahalanobis distance of each row of `x` from `gaussian`.

    Args:
      gaussian: the distribution.
      x: a NumPy or JAX array.

    Returns:
      One distance for each row.
    """
    centered = x - gaussian.mean[None]
    projected = centered @ gaussian.axes
    residual = ((centered - projected @ gaussian.axes.T) ** 2).sum(1)
    within = (projected**2 / (gaussian.variances + gaussian.ridge)[None]).sum(1)
    return within + residual / gaussian.ridge


def fit_gaussian(
    x: Float[np.ndarray, "N D"],
    groups: Int[np.ndarray, " N"],
    augmentation_deltas: Float[np.ndarray, "M D"],
    delta_groups: Int[np.ndarray, " M"],
    modes: Int[np.ndarray, " N"] | None = None,
) -> tuple[Gaussian, Float[np.ndarray, " N"]]:
    """Fit a Gaussian, in any number of dimensions.

    Args:
      x: the samples.
      groups: each sample's group.
      augmentation_deltas: differences to be tolerated. Their covariance is added to that of `x`.
      delta_groups: the group that each difference was computed from.
      modes: each sample's mode, if `x` is centered on the mean of its own mode.

    Returns:
      The Gaussian, and each sample's squared distance under one fitted without its group.
    """
    count, mean = len(x), x.mean(0, dtype=float)
    modes = np.zeros(count, int) if modes is None else modes
    is_member = modes[:, None] == np.unique(modes)
    delta_weight = np.sqrt(count / max(len(augmentation_deltas), 1))
    design = np.concatenate([x - mean, augmentation_deltas * delta_weight])
    if len(design) < design.shape[1]:
        eigenvalues, eigenvectors = np.linalg.eigh(design @ design.T)
        nonzero = eigenvalues > 1e-9 * eigenvalues[-1] + 1e-20
        eigenvalues = eigenvalues[nonzero]
        axes = design.T @ eigenvectors[:, nonzero] / np.sqrt(eigenvalues)
    else:
        eigenvalues, axes = np.linalg.eigh(design.T @ design)
    ridge = max(_SHRINKAGE * np.sum(design[:count] ** 2) / design.shape[1], count * _MIN_RIDGE)

    # With a column for each mean, leaving a group out is a low-rank update (Woodbury's identity).
    intercept = np.pad(is_member / np.sqrt(is_member.sum(0)), [(0, len(design) - count), (0, 0)])
    whitened = np.column_stack([intercept, design @ axes / np.sqrt(eigenvalues + ridge)])
    design_groups, distances = np.append(groups, delta_groups), np.zeros(len(design))
    for group in np.unique(groups):
        members = np.flatnonzero(design_groups == group)
        removed_counts = is_member[members[members < count]].sum(0)
        remaining_counts = (is_member.sum(0) - removed_counts)[removed_counts > 0]
        if remaining_count := remaining_counts.min():
            hat = whitened[members] @ whitened[members].T
            leverage = np.linalg.inv(np.eye(len(members)) - hat).diagonal() - 1
            distances[members] = count * (leverage - 1 / remaining_count)
    fields = (mean, axes, eigenvalues.clip(0) / count, np.asarray(ridge / count))
    return Gaussian(*(field.astype(np.float32) for field in fields)), distances[:count].clip(0)
