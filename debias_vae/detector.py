"""The `Detector` facade over a `DetectorState`, and the functions that create one."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from debias_vae import progress, storage
from debias_vae.baselines import get_required_groups
from debias_vae.config import Config, load_config, parse_names
from debias_vae.data import loader, output_paths, sources
from debias_vae.data.batch import Source
from debias_vae.data.sources import Images
from debias_vae.devices import backend
from debias_vae.errors import UserError
from debias_vae.fitting import recalibration
from debias_vae.inference import batching, exporting, options, overlay_directory
from debias_vae.inference.calibration import DEFAULT_ALPHA, Calibration
from debias_vae.inference.predict import Predictor
from debias_vae.inference.scores import Scores, concatenate_scores
from debias_vae.inference.state import DetectorState
from debias_vae.models.likelihood import TrainedVae
from debias_vae.serialization import detector_file, exported_file
from debias_vae.serialization import workdir as workdirs
from debias_vae.serialization.digest import compute_detector_digest


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Scores images against the inliers that it was fitted on. Get one from `fit` or `load`."""

    state: DetectorState

    @property
    def config(self) -> Config:
        """The config that it was trained with, with `backbone` resolved."""
        return self.state.config

    @property
    def calibration(self) -> Calibration:
        """The inlier scores behind its p-values. Print it for the supported alphas."""
        return self.state.calibration

    @property
    def vae(self) -> TrainedVae:
        """The paper's model."""
        return self.state.vae

    @property
    def available_scores(self) -> tuple[str, ...]:
        """The names that `scores` accepts."""
        return options.get_available_scores(self.state)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of its config, weights and calibration, which identifies it in a job's outputs."""
        return compute_detector_digest(self.state)

    @functools.cached_property
    def predictor(self) -> Predictor:
        """The compiled predict function, which keeps the parameters on the devices."""
        return Predictor(self.state)

    @functools.cached_property
    def _warn_once(self) -> Any:
        return functools.cache(progress.emit_warning)

    def resolve_options(self, **keywords: Any) -> options.ScoreOptions:
        """Resolve the options of `score`, and warn once if the default alpha had to be raised.

        Args:
          **keywords: `alpha`, `fdr`, `scores` and `num_samples`.

        Returns:
          The options.

        Raises:
          UserError: if this detector cannot serve them.
        """
        resolved, calibration = options.resolve_options(self.state, **keywords), self.calibration
        if calibration.is_empty and "score" in resolved.scores:
            self._warn_once(str(calibration))
        elif keywords.get("alpha") is None and resolved.alpha > (
            calibration.alpha or DEFAULT_ALPHA
        ):
            cause = calibration.format_alpha_error(DEFAULT_ALPHA)
            self._warn_once(f"Flagging at alpha {resolved.alpha:.3g}, the minimum: {cause}.")
        return resolved

    def open_source(self, images: Images) -> Source:
        """Find images to score, without reading them.

        Args:
          images: as for `score`.

        Returns:
          Their source.

        Raises:
          UserError: if there are none, or this process was forked from one that runs JAX.
        """
        backend.require_not_forked()
        return sources.open_source(images, self.config.image_size, self.vae.channels)

    def score(
        self,
        images: Images,
        *,
        alpha: float | None = None,
        fdr: float | None = None,
        scores: Iterable[str] | None = None,
        num_samples: int | None = None,
        maps: storage.PathLike | None = None,
        masks: storage.PathLike | None = None,
    ) -> Scores:
        """Score images, and flag the outliers among them.

        Args:
          images: arrays, PIL images, paths, bytes, a data set or a SOURCE.
          alpha: the fraction of inliers that may be flagged. By default the stored one, or 0.01.
          fdr: in place of `alpha`, the fraction of the flagged images that may be inliers.
          scores: the columns to compute. By default all but the baselines.
          num_samples: the importance samples of the likelihoods. They do not affect `score`.
          maps: a directory that receives each flagged image under its anomaly map.
          masks: a directory that receives each flagged image's mask, as a PNG of its frame's size.

        Returns:
          One row for each image, in input order.

        Raises:
          UserError: if there are no images, or this detector cannot serve the options.
        """
        resolved = self.resolve_options(
            alpha=alpha, fdr=fdr, scores=scores, num_samples=num_samples
        )
        options.require_default_score(resolved, maps, masks)
        opened_source = self.open_source(images)
        directories = overlay_directory.prepare_directories(images, maps, masks)
        with loader.spool_source(opened_source, bool(directories)) as source:
            results = batching.score_source(self.predictor, resolved, source, bool(directories))
            results = overlay_directory.write_flagged_overlays(
                self.state, source, directories, results
            )
            return concatenate_scores(result.scores for result in results)

    def stream(
        self,
        images: Images,
        *,
        alpha: float | None = None,
        scores: Iterable[str] | None = None,
        num_samples: int | None = None,
    ) -> Iterator[Scores]:
        """Score images a batch at a time, in memory that does not grow with the input.

        Args:
          images: as for `score`. From an iterator, a batch is the frames that have arrived, so
            none waits for a later one.
          alpha: as for `score`.
          scores: as for `score`.
          num_samples: as for `score`.

        Returns:
          The rows of each batch, in input order.

        Raises:
          UserError: if there are no images, or this detector cannot serve the options.
        """
        resolved = self.resolve_options(alpha=alpha, scores=scores, num_samples=num_samples)
        source = self.open_source(images)
        if sources.is_stream(images):
            return (x.scores for x in batching.score_stream(self.predictor, resolved, images))
        return (x.scores for x in batching.score_source(self.predictor, resolved, source))

    def explain(self, images: Images) -> Float[np.ndarray, "N h w"]:
        """Compute anomaly maps.

        Args:
          images: as for `score`.

        Returns:
          A map over each upright frame, higher where it is more anomalous. NaN if it is unreadable.

        Raises:
          UserError: if there are no images.
        """
        source = self.open_source(images)
        results: Any = batching.score_source(self.predictor, options.ScoreOptions(), source, True)
        return np.concatenate([result.anomaly_map for result in results])

    def calibrate(
        self, images: Images | None = None, *, add: bool = False, alpha: float | None = None
    ) -> Detector:
        """Compute p-values from other inliers, or change the default alpha.

        Args:
          images: inliers. Those that the detector was fitted on are left out.
          add: extend the calibration in place of replacing it.
          alpha: the new default.

        Returns:
          A new detector.

        Raises:
          UserError: if no image is new, or the calibration would not support the default alpha.
        """
        source = None if images is None else self.open_source(images)
        return Detector(recalibration.recalibrate_detector(self.predictor, source, add, alpha))

    def update(self, images: Images) -> Detector:
        """Learn more inliers, such as confirmed false alarms, and recalibrate.

        Args:
          images: inliers. Those that the detector has learned already are ignored.

        Returns:
          A new detector, with the same stored alpha.

        Raises:
          UserError: if the detector has no backbone or was saved by an earlier release, or no
            image can be read.
        """
        from debias_vae.fitting import updating  # imports SciPy, which scoring does not need

        updating.require_updatable(self.state)
        sources.validate_training_source(images)
        return Detector(updating.update_detector(self.predictor, self.open_source(images)))

    def save(self, workdir: storage.PathLike) -> None:
        """Write the detector, and beside it any thumbnails of its training photos.

        Args:
          workdir: a directory that is new, or holds this detector's own run.

        Raises:
          UserError: if it holds another run, or cannot be written.
        """
        with workdirs.lock_workdir(workdir) as directory:
            workdirs.save_detector(directory, self.state)

    def export(
        self,
        path: storage.PathLike,
        *,
        frame_size: str | Sequence[int],
        platforms: str | Iterable[str] = exporting.PLATFORMS,
        alpha: float | None = None,
    ) -> None:
        """Write the detector as one file that `jax.export.deserialize` runs without this package.

        The file's `call` takes uint8 `[N, height, width, 3]`, and returns a dict of `score`,
        `p_value`, `outlier` and `anomaly_map`.

        Args:
          path: the file to write.
          frame_size: the height and width of the frames.
          platforms: the device types that can run it.
          alpha: as for `score`.

        Raises:
          UserError: if an argument is invalid, or `path` cannot be written safely.
        """
        exported_file.validate_path(path)
        alpha = self.resolve_options(alpha=alpha).alpha
        exported = exporting.export_detector(self.state, frame_size, platforms, alpha)
        exported_file.write_exported(path, exported)

    def __reduce__(self) -> tuple[type, tuple[DetectorState]]:
        """Pickle the state without the device memory, and without pixels of training photos."""
        return Detector, (dataclasses.replace(self.state, thumbnails=()),)

    def __repr__(self) -> str:
        size = self.config.image_size
        model = f"{size}×{size}×{self.vae.channels}, backbone {self.config.backbone}"
        return f"<Detector {model}, trained on {self.state.metadata.source}>"


def fit(
    images: Images,
    *,
    config: str | Config = "default",
    workdir: storage.PathLike | None = None,
    calibration: Images | None = None,
    baselines: Iterable[str] = (),
    **changes: Any,
) -> Detector:
    """Train and calibrate a detector on inliers.

    Args:
      images: arrays, PIL images, paths, a data set or a SOURCE. Unreadable and invalid images are
        skipped and listed.
      config: a `Config`, the name of one, or the path of a config file.
      workdir: receives checkpoints, logs and the detector. A stopped run there resumes.
      calibration: held-out inliers for the p-values, in place of some of `images`.
      baselines: the baselines whose models are trained too.
      **changes: config fields, such as `steps=2000` or `backbone="none"`.

    Returns:
      The detector.

    Raises:
      UserError: if the images, the config or the workdir cannot be used.
    """
    from debias_vae.fitting import pipeline, run  # import SciPy, which scoring does not need

    config = load_config(
        config, **changes | ({} if calibration is None else {"calibration_share": 0.0})
    )
    if calibration is None and not config.calibration_share:
        raise UserError("With config.calibration_share=0, give calibration images of your own.")
    run.validate_config(config)
    output_paths.validate_outputs({}, inputs=[images, calibration], workdir=workdir, trains=True)
    groups, shape = (
        get_required_groups(parse_names(baselines)),
        (config.image_size, config.channels),
    )
    sources.validate_training_source(images)
    source = sources.open_source(images, *shape)
    held_out = None if calibration is None else sources.open_source(calibration, *shape)
    return Detector(pipeline.train_detector(source, config, workdir, held_out, groups))


def load(workdir: storage.PathLike) -> Detector:
    """Read a detector that `Detector.save` or `debias-vae train` wrote.

    Args:
      workdir: its directory, or the path of its detector.npz.

    Returns:
      The detector.

    Raises:
      UserError: if it is missing or damaged, or has a newer format.
    """
    return Detector(detector_file.read_detector(storage.as_path(workdir)))
