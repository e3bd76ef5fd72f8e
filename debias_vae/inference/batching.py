"""Turn a source into output rows: decode batches, predict, and flag."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from debias_vae import errors, progress, scorers
from debias_vae.baselines import BASELINES
from debias_vae.baselines.inputs import BaselineInputs
from debias_vae.data import loader, pixels
from debias_vae.data.batch import Batch, Source, rebatch
from debias_vae.data.duplicates import matching
from debias_vae.data.views import Size
from debias_vae.devices import executor
from debias_vae.inference import drift, localization, predict
from debias_vae.inference.calibration import Calibration
from debias_vae.inference.options import BUILTIN_SCORES, ScoreOptions
from debias_vae.inference.scores import LIKELIHOODS, Scores
from debias_vae.inference.state import DetectorState
from debias_vae.maths import conformal
from debias_vae.storage import spool


class ImageMap(NamedTuple):
    """The anomaly map of one image."""

    source_index: int
    id: str | int
    values: Float[np.ndarray, "h w"]
    nearest_index: int | None  # into `DetectorState.thumbnails`
    size: Size  # of the upright frame
    has_mask: bool  # whether the outline of its mask is drawn


class BatchResult(NamedTuple):
    """The rows of one batch."""

    scores: Scores
    statistics: drift.BatchStatistics
    anomaly_map: Float[np.ndarray, "N h w"] | None = None  # NaN for an unreadable image
    nearest_index: Int[np.ndarray, " N"] | None = None
    hashes: Float[np.ndarray, "N 33"] | None = None
    sizes: Int[np.ndarray, "N 2"] | None = None  # the upright height and width

    def get_map(self, row: int, source_index: int) -> ImageMap:
        """Copy one image's map out of the batch.

        Args:
          row: its index in the batch.
          source_index: its index in the source.

        Returns:
          The map.
        """
        assert self.anomaly_map is not None and self.sizes is not None
        nearest = None if self.nearest_index is None else int(self.nearest_index[row])
        values, size = self.anomaly_map[row].copy(), tuple(self.sizes[row].tolist())
        has_mask = bool(self.scores.anomaly_area[row] > 0)
        return ImageMap(source_index, self.scores.id.item(row), values, nearest, size, has_mask)


def compute_likelihood_columns(
    state: DetectorState, batch: Batch, names: Iterable[str], num_samples: int
) -> dict[str, Float[np.ndarray, " N"]]:
    """Compute the paper's scores and the baselines without the default score.

    Args:
      state: the detector's state.
      batch: decoded images.
      names: the columns to compute.
      num_samples: the number of importance samples.

    Returns:
      Each column by name.
    """
    images = pixels.convert_channels(batch.pixels, state.vae.channels)
    inputs = BaselineInputs(state.likelihood_models, images, num_samples)
    score_fns = {
        "log_likelihood": lambda inputs: inputs.log_likelihoods("stretched")[0],
        "bias_corrected": BaselineInputs.bias_corrected,
        **{name: baseline.score for name, baseline in BASELINES.items()},
    }
    return {name: score_fns[name](inputs) for name in names}


def score_batch(predictor: predict.Predictor, options: ScoreOptions, batch: Batch) -> BatchResult:
    """Score one batch.

    Args:
      predictor: the detector's compiled predict function.
      options: the scores to compute, and `alpha`.
      batch: images decoded with `get_decode_options`.

    Returns:
      Its rows, with anomaly maps if the default score is among the options.
    """
    state, columns, reasons, maps, nearest = predictor.state, {}, np.array("", object), None, None
    if "score" in options.scores:
        likelihoods = [name for name in LIKELIHOODS if name in options.scores]
        prediction = predictor(batch, options.num_samples if likelihoods else 0)
        columns = {"score": prediction.score} | {k: prediction.likelihoods[k] for k in likelihoods}
        reasons, nearest = (
            scorers.select_reasons(prediction.anomaly_scores),
            prediction.nearest_index,
        )
        maps = np.where(batch.readable[:, None, None], prediction.anomaly_map, np.nan)
    remaining = [name for name in options.scores if name not in columns]
    columns |= compute_likelihood_columns(state, batch, remaining, options.num_samples)
    arrays = {
        name: np.where(batch.readable, columns.get(name, np.nan), np.nan).astype(float)
        for name in (*BUILTIN_SCORES, *columns)
    }
    arrays["p_value"] = state.calibration.compute_p_values(arrays["score"])
    arrays |= {
        "id": batch.ids,
        "error": batch.errors,
        "top_reason": np.where(batch.readable, reasons, ""),
    }
    # The threshold for `fdr` is not known yet, but it is at most `fdr`.
    may_be_flagged = arrays["p_value"] <= (options.fdr or options.alpha)
    localized = (
        localization.build_empty_localization(np.zeros_like(batch.readable))
        if maps is None
        else localization.localize_anomalies(
            localization.get_map_range(state), maps, batch.sizes, may_be_flagged
        )
    )
    scores = Scores.from_arrays(arrays | localized._asdict(), options.alpha)
    hashes = matching.compute_perceptual_hashes(batch.pixels) if options.keep_hashes else None
    statistics = drift.compute_statistics(predictor, batch, scores)
    return BatchResult(scores, statistics, maps, nearest, hashes, batch.sizes)


def _track_progress(
    state: DetectorState, options: ScoreOptions, results: Iterable[BatchResult], total: int | None
) -> Iterator[BatchResult]:
    """Yield `results` under a progress bar, and then warn about the source as a whole."""
    statistics = drift.BatchStatistics()
    with progress.create_progress_bar("Scoring", "image", total) as bar:
        for result in results:
            statistics += result.statistics
            bar.update(result.statistics.images)
            yield result
    if not statistics.images:
        raise errors.UserError("There are no images to score.")
    for message in drift.build_warnings(state, statistics, bool(options.alpha or options.fdr)):
        progress.emit_warning(message)


def _compute_fdr_alpha(
    p_values: Float[np.ndarray, " N"], fdr: float, calibration: Calibration
) -> float:
    """Return the threshold for `fdr`, and warn if the calibration is too small to flag anything."""
    alpha, count = conformal.compute_fdr_threshold(p_values, fdr), int(np.sum(~np.isnan(p_values)))
    min_discoveries = conformal.compute_min_discoveries(count, calibration.group_count, fdr)
    if not alpha and min_discoveries > 1:
        limit = (
            "anything" if min_discoveries > count else f"fewer than {min_discoveries:,} outliers"
        )
        progress.emit_warning(
            f"Nothing is flagged, but {calibration.format_sample_size()} of calibration are too "
            f"few to find {limit} among {count:,} images at fdr {fdr:g}. A single outlier needs "
            f"{conformal.compute_min_group_count(fdr / count):,}; calibrate on more, or use alpha."
        )
    return alpha


def _lower_alpha(scores: Scores, alpha: float) -> Scores:
    """Return `scores` flagged at `alpha`, with boxes for the flagged images only."""
    empty = localization.build_empty_localization(~np.isnan(scores.p_value))._asdict()
    cleared = {k: np.where(scores.p_value <= alpha, scores.extra[k], x) for k, x in empty.items()}
    return dataclasses.replace(scores, alpha=alpha, extra={**scores.extra, **cleared})


def _apply_fdr_threshold(
    results: Iterable[BatchResult], fdr: float, calibration: Calibration
) -> Iterator[BatchResult]:
    """Yield `results` flagged at `fdr`. They are spooled, as the threshold needs every p-value."""
    with spool.open_spool(results) as spooled:
        p_values = np.concatenate([result.scores.p_value for result in spooled])
        alpha = _compute_fdr_alpha(p_values, fdr, calibration)
        for result in spooled:
            scores = _lower_alpha(result.scores, alpha)
            statistics = result.statistics._replace(flagged=drift.count_rows(scores).flagged)
            yield result._replace(scores=scores, statistics=statistics)


def score_source(
    predictor: predict.Predictor, options: ScoreOptions, source: Source, keep_maps: bool = False
) -> Iterator[BatchResult]:
    """Score every image of a source, in memory that does not grow with it.

    Args:
      predictor: the detector's compiled predict function.
      options: the scores to compute, and `alpha` or `fdr`.
      source: the images.
      keep_maps: whether the results hold the anomaly maps.

    Returns:
      The batches' results in order. Iterating raises `UserError` if there is no image.
    """
    state, has_score = predictor.state, "score" in options.scores
    batch_size = predictor.batch_size if has_score else state.vae.model.inference_batch_size
    batches = rebatch(
        loader.read_batches(source, predict.get_decode_options(state, has_score)), batch_size
    )
    results = executor.map_concurrently(functools.partial(score_batch, predictor, options), batches)
    results = (result if keep_maps else result._replace(anomaly_map=None) for result in results)
    results = _track_progress(state, options, results, source.length)
    return _apply_fdr_threshold(results, options.fdr, state.calibration) if options.fdr else results


def score_stream(
    predictor: predict.Predictor, options: ScoreOptions, frames: Iterable[object]
) -> Iterator[BatchResult]:
    """Score frames as they arrive, so that no frame's row waits for a later frame.

    Args:
      predictor: the detector's compiled predict function.
      options: the scores to compute, and `alpha`.
      frames: an iterator, which is read from a thread.

    Returns:
      The results in order, in batches of varying size.
    """
    decode_options = predict.get_decode_options(predictor.state, "score" in options.scores)
    max_size = max(predictor.batch_size, 4) * executor.get_max_concurrency()
    results = (
        score_batch(predictor, options, x)
        for x in loader.read_stream(frames, decode_options, max_size)
    )
    return _track_progress(predictor.state, options, results, None)


def compute_maps(
    predictor: predict.Predictor, source: Source, mask: Bool[np.ndarray, " N"]
) -> Iterator[ImageMap]:
    """Compute the anomaly maps of some images.

    Args:
      predictor: the detector's compiled predict function.
      source: a source that can be read more than once.
      mask: true for each image to map, which must be readable.

    Yields:
      The maps in source order. One has a mask if it exceeds the pixel threshold.
    """
    indices, map_range = np.flatnonzero(mask), localization.get_map_range(predictor.state)
    batches = loader.read_indices(source, predict.get_decode_options(predictor.state), indices)
    results = executor.map_concurrently(
        functools.partial(score_batch, predictor, ScoreOptions()), batches
    )
    rows = ((result, row) for result in results for row in range(len(result.scores)))
    for index, (result, row) in zip(indices.tolist(), rows, strict=True):
        image_map = result.get_map(row, index)
        yield image_map._replace(has_mask=bool(image_map.values.max() > map_range.threshold))
