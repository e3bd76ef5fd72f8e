"""Read a collection, find its issues, and fit a detector to the images that have none."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from debias_vae import storage
from debias_vae.auditing import findings, table
from debias_vae.auditing import labels as labeling
from debias_vae.config import Config, load_config
from debias_vae.data import datasets, output_paths, sources
from debias_vae.data.batch import Batch, Source, rebatch
from debias_vae.data.duplicates import copies, search, verification
from debias_vae.data.views import SquareView
from debias_vae.devices import backend, executor
from debias_vae.fitting import backbone_selection, framing_selection, pipeline, screening, splitting
from debias_vae.fitting.run import Run, RunDefaults, open_run, validate_config
from debias_vae.inference import batching, options, overlay_directory
from debias_vae.inference.predict import Predictor
from debias_vae.inference.scores import Scores
from debias_vae.maths import trees
from debias_vae.models.backbone import BackboneFeatures
from debias_vae.quality import checks
from debias_vae.scorers import embedding_features
from debias_vae.serialization.workdir import save_detector
from debias_vae.storage import spool

DEFAULT_ALPHA = 0.05
# 112 pixels suffice to tell subjects apart. The findings need no trained network, so the
# detector's networks get fewer steps than `train` gives them.
RUN_DEFAULTS = RunDefaults(40, 112, (700, 150), " (audited)")
_SHARPNESS_SIZE = 192

type AuditFeatures = tuple[checks.SharpnessStatistics, BackboneFeatures | None]


class AuditResult(NamedTuple):
    """The findings, and what is needed to draw them."""

    scores: Scores
    predictor: Predictor  # of a detector of the images that have no issue
    source: Source
    representatives: Int[np.ndarray, " N"]  # for each row, that of the duplicate that is kept
    is_removable: Bool[np.ndarray, " N"]  # the row is flagged, and no kept row needs its file


def extract_audit_features(run: Run) -> AuditFeatures:
    """Decode every image once more, at the sizes that the checks need.

    Args:
      run: the images and the backbone.

    Returns:
      Each image's sharpness statistics and, with a backbone, its features.
    """
    config, images, weights = run.config, run.dataset.images, run.backbone
    is_photo = backbone_selection.is_photo_sized(images.sizes)
    square = SquareView(_SHARPNESS_SIZE if is_photo else config.image_size)
    patch_views, extract, batch_size = [], None, 0
    if weights is not None:
        framing = framing_selection.build_audit_framing(config, weights.patch_size, images)
        patch_views = [embedding_features.get_view(framing, weights)]
        extract = embedding_features.build_extractor(framing, weights)
        batch_size = backend.get_backend().get_backbone_batch_size(framing.patch_count)

    def examine_batch(batch: Batch) -> AuditFeatures:
        sharpness = checks.compute_sharpness_statistics(batch.views[square])
        return sharpness, extract(batch) if extract else None

    decode_options = datasets.build_decode_options(config, square, *patch_views)
    batches = run.dataset.read_batches(decode_options, np.arange(len(images.ids)), "Examining")
    batches = rebatch(batches, batch_size) if batch_size > 1 else batches
    return trees.concatenate_trees(executor.map_concurrently(examine_batch, batches))


@contextlib.contextmanager
def run_audit(
    images: sources.Images,
    config: Config,
    workdir: storage.PathLike | None,
    alpha: float | None,
    labels: labeling.Labels,
) -> Iterator[AuditResult]:
    """Audit a collection. For the block, its source can be read again.

    Args:
      images: as for `audit`, as are the other arguments.
      config: the detector's.
      workdir: receives the detector.
      alpha: the estimated false-discovery rate among the foreign images.
      labels: each image's class.

    Yields:
      The result.

    Raises:
      UserError: if the images, labels, config or workdir cannot be used.
    """
    validate_config(config)
    output_paths.validate_outputs({}, inputs=images, workdir=workdir, trains=True)
    options.validate_rates(alpha)
    source = sources.open_source(images, config.image_size, config.channels)
    listed_labels = labeling.read_labels(source, labels)
    with open_run(source, config, workdir, RUN_DEFAULTS) as run:
        dataset, by_directory = run.dataset, listed_labels is None and labels is not None
        names = labeling.resolve_labels(dataset, listed_labels, by_directory)
        sharpness, features = extract_audit_features(run)
        classes = labeling.encode_labels(names)[dataset.source_indices]
        scenes = search.find_scenes(dataset, run.config, verification.SAME_SMALL_PICTURE)
        duplicates = copies.find_copies(dataset, run.config, scenes)
        result = findings.find_issues(
            dataset, duplicates, sharpness, features, classes, alpha or DEFAULT_ALPHA
        )
        is_clean = result.issue == ""
        # Other options flag other images, and a network must not resume on another set.
        checkpoints = run.workdir and run.workdir / f"kept_{datasets.compute_fingerprint(is_clean)}"
        split = splitting.split_dataset(
            run._replace(workdir=checkpoints), is_clean, features, scenes
        )
        state = pipeline.build_state(run, screening.fit_scorers(run.config, split, screen=False))
        if run.workdir is not None:
            save_detector(run.workdir, state)
        representatives = dataset.scatter_to_source_order(
            dataset.source_indices[result.representative], -1
        )
        is_removable = dataset.scatter_to_source_order(result.is_removable, True)
        scores = table.build_table(state, dataset, result, names)
        yield AuditResult(scores, Predictor(state), dataset.source, representatives, is_removable)


def write_audit_overlays(
    result: AuditResult, directory: overlay_directory.OverlayDirectory
) -> None:
    """Write each flagged image under its anomaly map.

    Args:
      result: of a running audit.
      directory: from `prepare_directory`.
    """
    flagged = result.scores.outlier & (result.scores.error == "")
    with spool.open_spool(batching.compute_maps(result.predictor, result.source, flagged)) as maps:
        overlay_directory.write_overlays(
            result.predictor.state, result.source, directory, maps, [result.scores]
        )


def audit(
    images: sources.Images,
    *,
    alpha: float | None = None,
    labels: labeling.Labels = None,
    maps: storage.PathLike | None = None,
    config: str | Config = "default",
    workdir: storage.PathLike | None = None,
    **changes: Any,
) -> Scores:
    """Find the images that differ from the majority of a collection, and name each one's issue.

    Args:
      images: as for `fit`.
      alpha: the estimated fraction of the images flagged as foreign that may be inliers.
      labels: "folders", a table's column, or a label for each image. Finds mislabeled images.
      maps: a directory that receives each flagged image under its anomaly map.
      config: as for `fit`.
      workdir: receives a detector of the images that have no issue.
      **changes: config fields.

    Returns:
      The rows of `Detector.score` in input order, with `rank`, `issue`, `duplicate_of`, `label`,
      `suggested_label` and `leakage`.

    Raises:
      UserError: if the images, labels, config or workdir cannot be used.
    """
    directory = None if maps is None else overlay_directory.prepare_directory(maps, images, workdir)
    with run_audit(images, load_config(config, **changes), workdir, alpha, labels) as result:
        if directory is not None:
            write_audit_overlays(result, directory)
        return result.scores
