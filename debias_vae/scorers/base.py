"""The interface of a scorer, which is one component of the default score."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from debias_vae.config import Config
from debias_vae.data import pixels
from debias_vae.data.batch import Batch
from debias_vae.data.datasets import MIN_IMAGE_COUNT, Dataset
from debias_vae.data.views import PatchView
from debias_vae.maths import tails
from debias_vae.maths.framing import Framing
from debias_vae.maths.shapes import AnyArray
from debias_vae.models.backbone import BackboneFeatures
from debias_vae.models.likelihood import TrainedVae, preprocess_images
from debias_vae.models.pretrained import BackboneWeights
from debias_vae.scorers.samples import Samples
from debias_vae.training.vaes import TrainingSpec, train_vaes

type AnomalyScores = Mapping[str, Float[AnyArray, " N"]]  # by name; higher is more anomalous

_FOLD_COUNT = 10
_BASE_PHOTO_STEPS, _STEPS_PER_PHOTO = 100, 10


class Views(NamedTuple):
    """A batch of decoded images, as the predict function takes it. Floats are in [0, 1]."""

    pixels: Float[AnyArray, "N S S C"]  # the whole frame at `config.image_size`
    sizes: Int[AnyArray, "N 2"]  # the upright original's height and width
    frames: Shaped[AnyArray, "N L 3"] = None  # the flat `PatchView`; None without a backbone
    grids: Int[AnyArray, "N 2"] = None  # the rows and columns of cells in each of `frames`


class ScorerOutput(NamedTuple):
    """The result of one scorer for a batch."""

    anomaly_scores: AnomalyScores
    anomaly_map: Float[Array, "N h w"] | None = None
    nearest_index: Int[Array, " N"] | None = None  # of the most similar inlier's thumbnail
    # The paper's two scores at one importance sample, if they were a by-product.
    likelihoods: Mapping[str, Float[Array, " N"]] | None = None


def _partition_into_folds(groups: Int[np.ndarray, " N"]) -> list[Int[np.ndarray, " F"]]:
    folds = np.unique(groups, return_inverse=True)[1] % _FOLD_COUNT
    return [np.flatnonzero(folds == fold) for fold in np.unique(folds)]


class Split(NamedTuple):
    """The inliers, the indices of them that serve each purpose, and the run's resources."""

    dataset: Dataset
    groups: Int[np.ndarray, " N"]
    training: Int[np.ndarray, " T"]
    validation: Int[np.ndarray, " V"]
    calibration: Int[np.ndarray, " M"]
    cross_fitted: bool  # scorers may also fit on `calibration`, if they leave each group out
    workdir: Path | None = None  # for checkpoints and logs
    backbone: BackboneWeights | None = None
    features: BackboneFeatures | None = None  # of `calibration`
    framing: Framing = Framing(0, 0)  # what the backbone sees; without one, only the region is set

    @property
    def is_few_shot(self) -> bool:
        """Whether there were fewer images, before screening, than a detector otherwise needs."""
        return len(self.groups) < MIN_IMAGE_COUNT

    def get_folds(self) -> list[Int[np.ndarray, " F"]]:
        """Return indices into `calibration`, partitioned into folds of whole groups."""
        return _partition_into_folds(self.groups[self.calibration])

    def get_model_inputs(self, config: Config) -> list[Float[np.ndarray, "_ S S C"]]:
        """Preprocess the images of the networks.

        Args:
          config: selects the channel count and the contrast stretch.

        Returns:
          The training images and the validation images.
        """
        images, channels = self.dataset.images.pixels, self.dataset.get_channel_count(config)
        return [
            preprocess_images(config, pixels.convert_channels(images[indices], channels))
            for indices in (self.training, self.validation)
        ]


class FittedImages(NamedTuple):
    """What a scorer of small images knows of the images of its split, for screening them."""

    indices: Int[np.ndarray, " N"]  # into the dataset
    scores: Float[np.ndarray, " N"]  # minus the sum of its normalized scores, not held out
    network_scores: Sequence[Float[np.ndarray, " N"]]  # the one that measures the subject first
    vectors: Sequence[Float[np.ndarray, "N _"]]  # that its mixtures are fitted to


class FitInputs(NamedTuple):
    """The embeddings of N samples that the `embedding` scorer is fitted to. Indices ascend."""

    groups: Int[np.ndarray, " N"]
    is_typical: Bool[np.ndarray, " N"]  # the others are learned, but do not scale the scores
    is_pinned: Bool[np.ndarray, " N"]  # a confirmed false alarm, which the detector must accept
    grids: Int[np.ndarray, "N 2"]
    global_embeddings: Float[np.ndarray, "N G"]
    patch_scores: Float[np.ndarray, " N"]  # of an earlier fit, for samples without `patches`
    patch_indices: Int[np.ndarray, " Q"]  # the samples that have `patches`
    patches: Int[np.ndarray, "Q T D"]
    cells: Int[np.ndarray, "Q T"]
    banked: Int[np.ndarray, " B"]  # those of `patch_indices` that enter the memory bank
    copy_indices: Int[np.ndarray, " A"]  # the original of each augmented copy, in any order
    copy_patches: Int[np.ndarray, "A T D"]
    copy_embeddings: Float[np.ndarray, "A G"]
    rotated_count: int  # of the copies, at their end
    is_few_shot: bool

    @property
    def is_one_shot(self) -> bool:
        """Whether there are few samples, all of one group, so that none can be held out."""
        return self.is_few_shot and not np.ptp(self.groups)


class FitResult[State](NamedTuple):
    """A fitted scorer, and its scores for the calibration images."""

    state: State
    normalizers: Mapping[str, tails.ScoreNormalizer]  # a score that has none is already normalized
    held_out_scores: AnomalyScores  # normalized, each from a fit without that image's group
    thumbnails: tuple[bytes, ...] = ()  # JPEGs of the inliers that `nearest_index` refers to
    # Fits again to a split with fewer images, and reuses the work that they do not change.
    refit: Callable[[Split], Any] | None = None
    fitted_images: FittedImages | None = None
    # For screening: held-out scores that a few similar outliers cannot raise for one another.
    support_scores: Float[np.ndarray, " M"] | None = None
    embeddings: FitInputs | None = None  # with this fit's patch scores, for a later update


class Scorer[State](Protocol):
    """A module of this package with a line in `SCORERS`. `State` is a pytree of arrays."""

    REASONS: dict[str, str]  # the text of the `reason` column for each anomaly score
    # A normalized score above this is the reason even if another scorer's is larger.
    REASON_THRESHOLD: float

    def is_enabled(self, config: Config, split: Split) -> bool:
        """Return whether a new detector with `config` and `split` has this scorer.

        Args:
          config: resolved.
          split: the inliers.

        Returns:
          Whether to fit it.
        """

    def fit(self, config: Config, split: Split) -> FitResult[State]:
        """Fit the scorer to the inliers of `split`.

        Args:
          config: resolved.
          split: the inliers.

        Returns:
          Its state, and the calibration images' held-out scores.
        """

    def prepare(self, config: Config, state: State) -> State:
        """Convert `state` from its stored form to the one that `apply` computes with.

        Args:
          config: resolved.
          state: from `fit`, or from a file.

        Returns:
          The state in the types of the current backend.
        """

    def apply(self, config: Config, state: State, views: Views) -> ScorerOutput:
        """Score a batch. This is a pure JAX function, in which the images are independent.

        Args:
          config: resolved.
          state: from `prepare`.
          views: the images.

        Returns:
          The raw anomaly scores, and any anomaly maps.
        """


def build_views(batch: Batch, min_channels: int = 1) -> Views:
    """Arrange decoded images for the predict function.

    Args:
      batch: with the square view first and, for a backbone, a `PatchView`.
      min_channels: gray images are repeated to this many channels, so that fewer shapes compile.

    Returns:
      The batch's arrays.
    """
    view = next((view for view in batch.views if isinstance(view, PatchView)), None)
    if view is None:
        channels = max(min_channels, batch.pixels.shape[-1])
        return Views(pixels.convert_channels(batch.pixels, channels), batch.sizes)
    square, frames = (pixels.convert_channels(x, 3) for x in (batch.pixels, batch.views[view]))
    grids = np.array([view.get_grid(size) for size in batch.sizes.tolist()], np.int32)
    return Views(square, batch.sizes, frames, grids)


def normalize_scores(
    normalizers: Mapping[str, tails.ScoreNormalizer], scores: AnomalyScores
) -> AnomalyScores:
    """Put anomaly scores on the scale on which they are summed.

    Args:
      normalizers: by score name.
      scores: in NumPy or JAX. One that has no normalizer is already on that scale.

    Returns:
      The normalized scores by name.
    """
    return {
        name: tails.surprise(normalizers[name], values) if name in normalizers else values
        for name, values in scores.items()
    }


def _shorten_schedule(config: Config, image_count: int) -> Config:
    """Return the schedule for photos, whose likelihoods depend on the steps and not the batch."""
    steps = min(
        config.get_step_count(image_count), _BASE_PHOTO_STEPS + _STEPS_PER_PHOTO * image_count
    )
    device_count = jax.device_count()
    batch_size = -(-max(config.photo_batch_size, 2) // device_count) * device_count
    return dataclasses.replace(config, steps=steps, batch_size=min(batch_size, config.batch_size))


def train_paper_vae(config: Config, split: Split) -> TrainedVae:
    """Train the paper's VAE, or resume its checkpoint in `split.workdir`.

    Args:
      config: the model and its schedule.
      split: the images.

    Returns:
      The best checkpoint, with its bias correction.
    """
    training, validation = split.get_model_inputs(config)
    is_shortened = split.backbone is not None and config.photo_batch_size and not config.steps
    schedule = _shorten_schedule(config, len(training)) if is_shortened else config
    spec = TrainingSpec(schedule, [config.seed])
    (vae,) = train_vaes(spec, training, validation, split.workdir)
    return dataclasses.replace(vae, config=config).fit_correction(training)


def cross_fit_limits(
    fit_limits: Callable[[np.ndarray], np.ndarray],
    split: Split,
    training: Float[np.ndarray, "T ..."],
    calibration: Float[np.ndarray, "M ..."],
) -> tuple[Float[np.ndarray, "D ..."], Float[np.ndarray, "M D ..."]]:
    """Fit the limits of a range check.

    Args:
      fit_limits: computes limits from the inliers' statistics.
      split: gives the folds.
      training: the statistics of the training images.
      calibration: those of the calibration images.

    Returns:
      The limits, and for each calibration image those of a fit without its fold.
    """
    if split.features is not None:  # the calibration images are then the training images
        training = training[:0]
    if split.cross_fitted:
        return _fit_by_fold(fit_limits, split.get_folds(), training, calibration)
    limits = fit_limits(training)
    return limits, np.repeat(np.asarray(limits)[None], len(calibration), axis=0)


def _fit_by_fold(
    fit_limits: Callable[[np.ndarray], np.ndarray],
    folds: Sequence[Int[np.ndarray, " F"]],
    training: Float[np.ndarray, "T ..."],
    calibration: Float[np.ndarray, "M ..."],
) -> tuple[Float[np.ndarray, "D ..."], Float[np.ndarray, "M D ..."]]:
    """Return the limits of all images, and for each calibration image those without its fold."""
    limits = fit_limits(np.concatenate([training, calibration]))
    held_out_limits = np.repeat(np.asarray(limits)[None], len(calibration), axis=0)
    for fold in folds:
        if len(others := np.concatenate([training, np.delete(calibration, fold, axis=0)])):
            held_out_limits[fold] = fit_limits(others)
    return limits, held_out_limits


def refit_limits(
    fit_limits: Callable[[np.ndarray], np.ndarray],
    samples: Samples,
    statistics: Float[np.ndarray, "N ..."],
) -> tuple[Float[np.ndarray, "D ..."], Float[np.ndarray, "N D ..."]]:
    """Fit the limits of a range check again, to the typical samples of an update.

    Args:
      fit_limits: computes limits from the inliers' statistics.
      samples: give the groups and the weights.
      statistics: of each sample.

    Returns:
      The limits, and for each sample those of a fit without its fold.
    """
    is_typical = samples.weights > 0
    folds, typical = _partition_into_folds(samples.groups[is_typical]), statistics[is_typical]
    limits, typical_limits = _fit_by_fold(fit_limits, folds, typical[:0], typical)
    held_out_limits = np.repeat(np.asarray(limits)[None], len(statistics), axis=0)
    held_out_limits[is_typical] = typical_limits
    return limits, held_out_limits


def compute_colormap_range(inlier_maps: Float[np.ndarray, "N h w"]) -> Float[np.ndarray, " 2"]:
    """Choose the scale on which a detector's anomaly maps are drawn.

    Args:
      inlier_maps: the maps of held-out inliers.

    Returns:
      Their 99.8th percentile, and a value clearly above it.
    """
    median, low = np.quantile(inlier_maps, [0.5, 0.998])
    return np.array([low, low + 1.5 * max(low - median, 1e-3)])
