"""The results of a study: per-image scores, and the metrics of every inlier and outlier pair."""

import collections
import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from debias_vae import errors, storage
from debias_vae.config import Config
from debias_vae.maths import metrics
from debias_vae.storage import saving
from debias_vae.study import study_datasets

RESULTS_FILE = "scores.npz"

# The gray and the color pair of the paper's Figures 1 and 4, each in order of preference.
_FEATURED_PAIRS = (
    [("fashion_mnist", "mnist")],
    [("celeba", "gtsrb"), ("svhn", "cifar10")],
)


class ScoreKey(NamedTuple):
    """The identifier of one array of per-image scores. The fields are columns of pairs.csv."""

    inliers: str
    method: str
    split: int
    seed: int
    test_set: str


@dataclasses.dataclass(frozen=True)
class Results:
    """The input of the tables and figures. A run is one split and seed.

    Attributes:
      config: the config of the study's models.
      scores: the per-image scores of every method, run and test set.
      images: the first test images of each data set.
    """

    config: Config
    scores: Mapping[ScoreKey, Float[np.ndarray, " N"]]
    images: Mapping[str, UInt8[np.ndarray, "N S S C"]]

    @functools.cached_property
    def pair_metrics(self) -> dict[ScoreKey, metrics.Metrics]:
        """The detection metrics of each method and run on each outlier set."""
        return {
            key: metrics.compute_detection_metrics(
                self.scores[key._replace(test_set=key.inliers)], scores
            )
            for key, scores in self.scores.items()
            if key.test_set not in (key.inliers, *study_datasets.SWEEPS)
        }

    def list_outlier_sets(self, inliers: str) -> list[str]:
        """List the outlier sets of an inlier set.

        Args:
          inliers: the name of the inlier set.

        Returns:
          The names of the sets that it was evaluated against.
        """
        return list(dict.fromkeys(k.test_set for k in self.pair_metrics if k.inliers == inliers))

    def get_aurocs(self, inliers: str, method: str, outliers: str | None = None) -> np.ndarray:
        """Collect a method's AUROC in each run.

        Args:
          inliers: the name of the inlier set.
          method: the name of the score.
          outliers: the name of one outlier set, or None for the mean over all.

        Returns:
          One percentage per run, or an empty array if the method was not run.
        """
        runs = collections.defaultdict(list)
        for key, pair in self.pair_metrics.items():
            if key[:2] == (inliers, method) and outliers in (None, key.test_set):
                runs[key.split, key.seed].append(100 * pair.auroc)
        return np.array([np.mean(values) for values in runs.values()])

    def get_first_run(self, inliers: str, method: str, test_set: str) -> Float[np.ndarray, " N"]:
        """Look up scores from the first split and seed.

        Args:
          inliers: the name of the inlier set.
          method: the name of the score.
          test_set: the name of the scored set.

        Returns:
          The per-image scores.
        """
        return self.scores[ScoreKey(inliers, method, 0, self.config.seed, test_set)]

    def list_datasets(self, channels: int) -> list[str]:
        """List the gray or the color data sets.

        Args:
          channels: 1 or 3.

        Returns:
          The names of the data sets with that number of channels.
        """
        return [name for name, images in self.images.items() if images.shape[-1] == channels]

    def get_featured_pairs(self) -> list[tuple[str, str]]:
        """Return up to one gray and one color (inliers, outliers) pair, preferring the paper's."""
        pairs = []
        for channels, preferred in zip((1, 3), _FEATURED_PAIRS, strict=True):
            names = self.list_datasets(channels)
            fallbacks = [(name, self.list_outlier_sets(name)[0]) for name in names]
            pairs += [*(pair for pair in preferred if set(pair) <= set(names)), *fallbacks][:1]
        return pairs


def write_scores(path: Path, scores: Mapping[ScoreKey, np.ndarray], **extra_arrays: Any) -> None:
    """Write scores atomically to an npz file.

    Args:
      path: the output file.
      scores: the arrays to store under `inliers/method/split/seed/test_set`.
      **extra_arrays: other arrays, stored under their keywords.

    Raises:
      UserError: if `path` cannot be written.
    """
    arrays: Any = {"/".join(map(str, key)): values for key, values in scores.items()}
    with saving.open_atomic(path) as file:
        np.savez_compressed(file, **arrays, **extra_arrays)


def read_scores(path: Path) -> tuple[dict[ScoreKey, np.ndarray], dict[str, np.ndarray]]:
    """Read a file from `write_scores`.

    Args:
      path: the npz file.

    Returns:
      The scores, and the extra arrays.
    """
    scores, extra_arrays = {}, {}
    with storage.open_buffered(path) as file:
        for name, array in np.load(file).items():
            match name.split("/"):
                case inliers, method, split, seed, test_set:
                    scores[ScoreKey(inliers, method, int(split), int(seed), test_set)] = array
                case _:
                    extra_arrays[name] = array
    return scores, extra_arrays


def write_results(root: Path, results: Results) -> None:
    """Write scores.npz.

    Args:
      root: the study's workdir.
      results: the scores, config and images to store.

    Raises:
      UserError: if `root` cannot be written.
    """
    images = {f"images/{name}": images for name, images in results.images.items()}
    write_scores(
        root / RESULTS_FILE, results.scores, config=json.dumps(vars(results.config)), **images
    )


def read_results(root: Path) -> Results:
    """Read scores.npz.

    Args:
      root: the study's workdir.

    Returns:
      The results that `write_results` stored.

    Raises:
      UserError: if the file does not exist.
    """
    if not (root / RESULTS_FILE).exists():
        raise errors.UserError(
            f"There is no finished study in {root}. Run debias-vae benchmark first."
        )
    scores, arrays = read_scores(root / RESULTS_FILE)
    config = Config(**json.loads(arrays.pop("config").item()))
    return Results(config, scores, {k.removeprefix("images/"): v for k, v in arrays.items()})
