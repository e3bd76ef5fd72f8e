"""The study's images: resized data sets, uniform noise, and synthetic sweeps."""

import functools
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from debias_vae.config import Config
from debias_vae.data import batch, datasets, pixels, resizing
from debias_vae.data.sources import arrays, named
from debias_vae.errors import UserError
from debias_vae.study.settings import Study
from debias_vae.training.step import mutate_pixels

NOISE = "noise"
INTENSITY_SWEEP, CONTRAST_SWEEP = "intensity_sweep", "contrast_sweep"
SWEEPS = (INTENSITY_SWEEP, CONTRAST_SWEEP)
INTENSITIES = np.linspace(0, 1, 52, dtype=np.float32)
CONTRASTS = np.linspace(0.02, 1, 25, dtype=np.float32)
_PATTERNS_PER_CONTRAST = 8

Pixels = Float[np.ndarray, "N S S C"]


def generate_sweep_images(size: int, channels: int) -> Mapping[str, Pixels]:
    """Generate the synthetic test sets of Figures 2 and 3.

    Args:
      size: the side of the images.
      channels: 1 or 3.

    Returns:
      By sweep name: a constant image for each of `INTENSITIES`, and smooth patterns around
      mid-gray for each of `CONTRASTS`.
    """
    constant = np.tile(INTENSITIES[:, None, None, None], (1, size, size, channels))
    coarse = np.random.default_rng(0).integers(0, 2, (_PATTERNS_PER_CONTRAST, 4, 4, 1)).astype(bool)
    patterns = pixels.convert_channels(resizing.resize_images(coarse, (size, size)), channels)
    scaled = np.concatenate([0.5 + contrast * (patterns - 0.5) for contrast in CONTRASTS])
    return {INTENSITY_SWEEP: constant, CONTRAST_SWEEP: scaled}


def synthesize_outliers(images: Pixels) -> Float[np.ndarray, "4*N S S C"]:
    """Make outliers from inliers, to select hyperparameters without a test set.

    Args:
      images: the inliers.

    Returns:
      Four copies of them: rotated, circularly shifted, blended in pairs, and mutated with noise.
    """
    shifted = np.roll(images, (images.shape[1] // 2,) * 2, (1, 2))
    mutated = mutate_pixels(jax.random.key(0), images, 0.1)
    return np.concatenate(
        [np.rot90(images, 1, (1, 2)), shifted, (images + images[::-1]) / 2, mutated]
    )


class StudyDatasets:
    """Lazily loaded data sets. All test splits stay in memory, but only one training split.

    `load_train(name)` and `load_test(name)` return a split's resized images.

    Args:
      study: provides `data_sets`, `train_images` and `test_images`.
      config: provides the image size and the decoding options.
      data_dir: the directory of the data sets.

    Raises:
      UserError: if there is no data set, or a name cannot be resolved.
    """

    def __init__(self, study: Study, config: Config, data_dir: Path) -> None:
        self.names = list(study.data_sets or named.list_available(data_dir))
        if not self.names:
            raise UserError(f"There is no data set in {data_dir}. Put NAME.npz files there.")
        self._study, self._config = study, config
        self._sources = {
            (name, split): named.open_named(data_dir, name, split)
            for name in self.names
            for split in ("train", "test")
        }
        self.load_train = functools.lru_cache(1)(self._read_train)
        self.load_test = functools.cache(self._read_test)

    def _read_images(self, source: batch.Source, max_count: int) -> Pixels:
        """Return up to `max_count` images of `source`, or all of them for 0."""
        dataset = datasets.read_dataset(source, self._config)
        indices = np.arange(len(dataset.images.ids))
        if 0 < max_count < len(indices):  # evenly spaced, because archives are sorted by class
            indices = np.arange(max_count) * len(indices) // max_count
        return pixels.convert_channels(
            dataset.images.pixels[indices], dataset.get_channel_count(self._config)
        )

    def _read_train(self, name: str) -> Pixels:
        images = self._read_images(self._sources[name, "train"], self._study.train_images)
        return pixels.convert_channels(images, self.load_test(name).shape[-1])

    def _read_test(self, name: str) -> Pixels:
        return self._read_images(self._sources[name, "test"], self._study.test_images)

    def load_test_sets(self, inliers: str) -> dict[str, Pixels]:
        """Load the test sets that the models of one inlier set score.

        Args:
          inliers: the name of the inlier set.

        Returns:
          By name, each test split with the same channel count, its own included, and uniform noise.
        """
        _, size, _, channels = self.load_test(inliers).shape
        test_sets = {
            name: images
            for name in self.names
            if (images := self.load_test(name)).shape[-1] == channels
        }
        noise = self._read_images(arrays.noise(size, channels), self._study.test_images)
        return {**test_sets, NOISE: pixels.convert_channels(noise, channels)}
