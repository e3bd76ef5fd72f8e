"""`evaluate`: measure a detector on labeled inliers and outliers."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from debias_vae import errors, progress, storage
from debias_vae.data.sources import Images
from debias_vae.detector import Detector
from debias_vae.evaluation import ground_truth, scored_sets
from debias_vae.evaluation.results import Evaluation, Miss, OperatingPoint, ScoreMetrics
from debias_vae.inference.batching import ImageMap
from debias_vae.inference.calibration import COMMON_ALPHAS, Calibration
from debias_vae.inference.options import require_default_score, resolve_score_names
from debias_vae.inference.scores import Scores
from debias_vae.maths import metrics, pixel_metrics
from debias_vae.storage import spool

type MapSpool = spool.Spool[tuple[ImageMap, str | None]]  # with the path of each outlier's mask


def _compute_operating_points(
    calibration: Calibration, inliers: Scores, outliers: Scores
) -> list[OperatingPoint]:
    alphas = (alpha for alpha in (0.2, *COMMON_ALPHAS) if alpha >= calibration.min_alpha)
    return [
        OperatingPoint(
            alpha,
            *(n for x in (outliers, inliers) for n in (int(np.sum(x.p_value <= alpha)), len(x))),
        )
        for alpha in sorted({*alphas, calibration.default_alpha})
    ]


def _list_misses(outliers: Scores, alpha: float) -> list[Miss]:
    candidates = map(Miss, outliers.id.tolist(), outliers.p_value.tolist())
    return sorted((x for x in candidates if x.p_value > alpha), key=lambda miss: miss.p_value)


def _compute_score_metrics(inliers: Scores, outliers: Scores, score: str) -> ScoreMetrics:
    values = getattr(inliers, score), getattr(outliers, score)
    detection = metrics.compute_detection_metrics(*values)
    return ScoreMetrics(*detection, best_f1=metrics.compute_best_f1(*values))


def _spool_map(
    directory: ground_truth.MaskDirectory, set_name: str | None, maps: MapSpool, image: ImageMap
) -> None:
    """Append `image` to `maps`, with its mask's path unless `set_name` is None, as for inliers."""
    maps.append((image, None if set_name is None else directory.match_mask(set_name, image.id)))


def _count_pixels(scored: scored_sets.ScoredSet, maps: MapSpool) -> pixel_metrics.PixelHistograms:
    """Return the histograms of those of `maps` whose images remain in `scored`."""
    kept_indices = set(scored.source_indices.tolist())

    def iterate_labeled_maps() -> Iterator[pixel_metrics.LabeledMap]:
        with progress.create_progress_bar("Comparing pixels", "image", len(maps)) as bar:
            for image, path in maps:
                if image.source_index in kept_indices:
                    mask = None if path is None else ground_truth.read_mask(path, image.size)
                    yield pixel_metrics.LabeledMap(image.values, image.size, mask)
                bar.update()

    return pixel_metrics.compute_histograms(iterate_labeled_maps())


def _compute_pixel_metrics(
    sets: list[scored_sets.ScoredSet], spools: list[MapSpool]
) -> Iterator[pixel_metrics.PixelMetrics]:
    """Yield the metrics of each set of outliers. Both lists start with the inliers."""
    inlier_histograms = _count_pixels(sets[0], spools[0])
    for scored, maps in zip(sets[1:], spools[1:], strict=True):
        histograms = _count_pixels(scored, maps)
        if not histograms.anomalous.any():
            raise errors.UserError(
                f"All masks of {scored.name} are empty. Mark anomalous pixels in white on black."
            )
        yield pixel_metrics.compute_pixel_metrics(inlier_histograms, histograms)


def evaluate(
    detector: Detector,
    inliers: Images,
    outliers: Mapping[str, Images] | Images,
    *,
    scores: Iterable[str] | None = None,
    num_samples: int | None = None,
    masks: storage.PathLike | None = None,
) -> Evaluation:
    """Measure AUROC, AUPRC, the best F1, and the recall and false alarms at each alpha.

    Args:
      detector: the detector to measure.
      inliers: normal images. Training images, and images on both sides, are left out.
      outliers: one set of anomalous images, or several by name.
      scores: the scores to measure. By default all but the baselines.
      num_samples: the importance samples of the likelihoods.
      masks: a directory with each outlier's ground-truth mask, under the outlier's relative path
        and stem, with or without `_mask`. It adds the pixel AUROC and AUPRO of the default score.

    Returns:
      The results.

    Raises:
      UserError: if a set has no readable image that remains, the detector lacks a score, or a mask
        is missing, ambiguous or unreadable.
    """
    options = resolve_score_names(detector.state, scores, num_samples)
    require_default_score(options, masks)
    named = outliers if isinstance(outliers, Mapping) else {"outliers": outliers}
    sources = [detector.open_source(images) for images in (inliers, *named.values())]
    directory = None if masks is None else ground_truth.MaskDirectory(masks)
    with contextlib.ExitStack() as stack:
        spools: list[MapSpool] = [stack.enter_context(spool.open_spool()) for _ in sources]

        def score_set(index: int, name: str | None) -> scored_sets.ScoredSet:
            add_map = (
                functools.partial(_spool_map, directory, name, spools[index]) if directory else None
            )
            return scored_sets.score_set(detector.predictor, options, sources[index], add_map)

        # The outliers are scored first, so that a missing mask is reported early.
        outlier_sets = [score_set(index, name) for index, name in enumerate(named, 1)]
        sets = [score_set(0, None), *outlier_sets]
        kept = scored_sets.select_held_out(detector.state, *sets)
        pixel_results = list(_compute_pixel_metrics(kept, spools)) if directory else []

    calibration, (inlier_rows, *outlier_rows) = detector.calibration, (x.rows for x in kept)
    results, points, misses = {}, {}, {}
    for index, (name, rows) in enumerate(zip(named, outlier_rows, strict=True)):
        results[name] = {x: _compute_score_metrics(inlier_rows, rows, x) for x in options.scores}
        if pixel_results:
            results[name]["score"] = results[name]["score"]._replace(
                **pixel_results[index]._asdict()
            )
        if "score" in options.scores:
            points[name] = _compute_operating_points(calibration, inlier_rows, rows)
            misses[name] = _list_misses(rows, calibration.default_alpha)
    unreadable_count = sum(x.unreadable_count for x in sets)
    known_count = sum(len(x.rows) for x in sets) - sum(len(x.rows) for x in kept)
    return Evaluation(
        results, unreadable_count, points, misses, calibration.default_alpha, known_count
    )
