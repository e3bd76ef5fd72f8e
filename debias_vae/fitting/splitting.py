"""Exclude invalid samples, and partition the other images for training and calibration."""

import numpy as np
from jaxtyping import Bool, Int, Shaped

from debias_vae.data import datasets, splits
from debias_vae.data.duplicates import grouping, search
from debias_vae.fitting import framing_selection
from debias_vae.fitting.run import Run
from debias_vae.maths import trees
from debias_vae.maths.framing import Framing
from debias_vae.models.backbone import BackboneFeatures
from debias_vae.quality import filters
from debias_vae.scorers import embedding_features
from debias_vae.scorers.base import Split

_MIN_HELD_OUT_COUNT = 2
# The backbone embeds a sample of a large set, within both limits.
_MAX_BACKBONE_IMAGES, _MAX_BACKBONE_PATCHES = 4000, 800_000
_MIN_SAMPLE_SIZE = 19  # supports an alpha of 0.05 at any size

type ExclusionReasons = Shaped[np.ndarray, " N"]  # "" for an image that is kept


def _compute_held_out_count(fraction: float, image_count: int) -> int:
    return max(round(fraction * image_count), _MIN_HELD_OUT_COUNT) if fraction else 0


def get_sample_size(patch_count: int) -> int:
    """Limit the training images that the backbone embeds.

    Args:
      patch_count: of one image.

    Returns:
      The maximum number of images.
    """
    return int(
        np.clip(_MAX_BACKBONE_PATCHES // patch_count, _MIN_SAMPLE_SIZE, _MAX_BACKBONE_IMAGES)
    )


def split_dataset(
    run: Run,
    kept: Bool[np.ndarray, " N"],
    features: BackboneFeatures | None = None,
    scenes: search.Scenes | None = None,
) -> Split:
    """Partition images by group. With a backbone, one sample serves to fit and to calibrate.

    Args:
      run: the images and the config.
      kept: which of the run's images to use.
      features: those of all the run's images, if an audit has computed them.
      scenes: likewise.

    Returns:
      A split of the kept images.

    Raises:
      UserError: if too few are kept.
    """
    config, dataset, count = run.config, run.dataset.take(kept), int(kept.sum())
    min_count = 1 if run.backbone is not None and features is None else datasets.MIN_IMAGE_COUNT
    datasets.require_image_count(dataset.source.name, count, min_count, "usable ")
    rng = np.random.default_rng(config.seed)
    groups = grouping.find_groups(
        rng, config, dataset, scenes and scenes._replace(inverse=scenes.inverse[kept])
    )
    validation_count = max(
        _compute_held_out_count(config.validation_share, count), _MIN_HELD_OUT_COUNT
    )
    if run.backbone is None:
        nominal_count, min_groups = (
            _compute_held_out_count(config.calibration_share, count),
            config.calibration_groups,
        )
        validation, calibration, training = splits.split_groups(
            rng, groups, validation_count, nominal_count, min_groups
        )
        cross_fitted = (
            nominal_count > 0 and min_groups > 0 and len(calibration) > 1.25 * nominal_count
        )
        return Split(
            dataset,
            groups,
            training,
            validation,
            calibration,
            cross_fitted,
            run.workdir,
            framing=Framing(0, 0, config.get_explicit_region()),
        )
    if count < datasets.MIN_IMAGE_COUNT:  # the VAE cannot spare any
        validation = training = np.arange(count)
    else:
        validation, _, training = splits.split_groups(rng, groups, validation_count, 0)
    order, patch_size = splits.interleave_groups(rng, groups), run.backbone.patch_size
    if features is None:
        sample = order[:_MAX_BACKBONE_IMAGES]
        images = dataset.images.take(sample)
        framing = framing_selection.learn_framing(config, patch_size, images, groups[sample])
    else:
        framing = framing_selection.build_audit_framing(config, patch_size, run.dataset.images)
    sample = np.sort(order[: get_sample_size(framing.patch_count)])
    if features is None:
        features = embedding_features.extract_training_features(
            config, run.backbone, dataset, sample, framing
        )
    else:
        features = trees.index_tree(features, np.flatnonzero(kept)[sample])
    return Split(
        dataset,
        groups,
        training,
        validation,
        sample,
        True,
        run.workdir,
        run.backbone,
        features,
        framing,
    )


def drop_images(split: Split, indices: Int[np.ndarray, " K"]) -> Split:
    """Exclude images from a split.

    Args:
      split: the split.
      indices: into its dataset.

    Returns:
      The split without them. A subset for the networks that would become empty is unchanged.
    """
    training, validation = (
        remaining if len(remaining := np.setdiff1d(subset, indices)) else subset
        for subset in (split.training, split.validation)
    )
    kept = ~np.isin(split.calibration, indices)
    features = split.features if kept.all() else trees.index_tree(split.features, kept)
    return split._replace(
        training=training,
        validation=validation,
        calibration=split.calibration[kept],
        features=features,
    )


def filter_and_split(run: Run) -> tuple[Split, ExclusionReasons]:
    """Exclude blank, mask and foreign images if `config.screen` is set, and split the others.

    Args:
      run: the images and the config.

    Returns:
      The split, and the reason for excluding each of the run's images.

    Raises:
      UserError: if too few images remain.
    """
    images, screen = run.dataset.images, run.config.screen
    reasons = (
        filters.find_blanks_and_masks(images) if screen else np.full(len(images.ids), "", object)
    )
    split, indices = split_dataset(run, reasons == ""), np.flatnonzero(reasons == "")
    if split.is_few_shot:  # too few to tell a foreign image from another product
        return split, reasons
    if screen and split.features is not None:
        foreign = filters.find_embedding_outliers(split.features.cls_embedding)
        reasons[indices[split.calibration[foreign]]] = filters.FOREIGN
        split = drop_images(split, split.calibration[foreign])
    elif screen:
        foreign = filters.find_outlier_groups(split.dataset.images.pixels, split.groups)
        reasons[indices[foreign]] = filters.FOREIGN
        split = split_dataset(run, reasons == "") if foreign.any() else split
    return split, reasons
