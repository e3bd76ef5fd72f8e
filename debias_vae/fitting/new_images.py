"""Select and embed the images of an update, and find those that were picked for their flags."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

from debias_vae import progress, storage
from debias_vae.data import datasets, splits
from debias_vae.data.duplicates import grouping, matching
from debias_vae.fitting import recalibration, sampling, splitting
from debias_vae.inference.calibration import Calibration
from debias_vae.inference.predict import Predictor
from debias_vae.inference.state import DetectorState
from debias_vae.maths import conformal, trees
from debias_vae.quality import filters
from debias_vae.scorers import bank_images, embedding_features
from debias_vae.scorers.base import Split
from debias_vae.scorers.samples import Samples

type Mask = Bool[np.ndarray, " N"]

_SELECTION_LEVEL = 0.01  # the probability that a random sample's flags are taken as a selection
_MAX_NAMED_COUNT = 10


def format_images(dataset: datasets.Dataset, mask: Mask) -> str:
    """Describe images in a message.

    Args:
      dataset: the images.
      mask: selects some.

    Returns:
      Their number, and the names of the first ones.
    """
    names = [storage.escape_path(name) for name in dataset.images.ids[mask][:_MAX_NAMED_COUNT]]
    return f"{mask.sum():,} images ({', '.join(names + ['...'] * int(mask.sum() > len(names)))})"


def find_flagged(predictor: Predictor, dataset: datasets.Dataset, mask: Mask) -> Mask:
    """Flag images at the default alpha.

    Args:
      predictor: the detector's.
      dataset: the images.
      mask: those to score.

    Returns:
      True for each image in `mask` that is flagged.
    """
    calibration, is_flagged = predictor.state.calibration, np.zeros(len(mask), bool)
    if mask.any():
        scores = recalibration.score_dataset(predictor, dataset.take(mask), "Scoring")
        is_flagged[mask] = calibration.compute_p_values(scores) <= calibration.default_alpha
    return is_flagged


def _find_identical(hashes: matching.Hashes, references: matching.Hashes) -> Mask:
    """Return which perceptual hashes equal a reference."""
    known = {row.tobytes() for row in references}
    return np.array([row.tobytes() in known for row in hashes])


def select_new_images(
    predictor: Predictor, dataset: datasets.Dataset
) -> tuple[datasets.Dataset, Mask]:
    """Drop known, blank and mask images, with a message.

    Args:
      predictor: the detector's.
      dataset: the images of an update.

    Returns:
      The images to learn, and which of them the detector flags.
    """
    state, hashes = predictor.state, matching.compute_perceptual_hashes(dataset.images.pixels)
    is_known = _find_identical(hashes, state.training_hashes)
    is_invalid = (filters.find_blanks_and_masks(dataset.images) != "") & state.config.screen
    # Among the training set, an excluded image is no confirmed false alarm.
    if is_known.any() and (is_excluded := _find_identical(hashes, state.excluded_hashes)).any():
        progress.emit_warning(
            f"Ignoring {format_images(dataset, is_excluded)} that train excluded. If they are "
            "inliers, give them to update without the training images."
        )
        is_known |= is_excluded
    is_flagged = find_flagged(predictor, dataset, ~is_known & ~is_invalid)
    # A hash is too coarse for a small mark, so a flagged near-duplicate is a new image.
    is_known |= matching.is_duplicate(hashes, state.training_hashes) & ~is_flagged
    if is_known.any():
        progress.log_message(f"Ignoring {is_known.sum():,} images that the detector knows.")
    if is_invalid.any():
        progress.emit_warning(f"Ignoring {format_images(dataset, is_invalid)}: blanks or masks.")
    is_new = ~is_known & ~is_invalid
    return dataset.take(is_new), is_flagged[is_new]


def is_selected_by_flags(
    calibration: Calibration, is_flagged: Mask, weights: Float[np.ndarray, " N"]
) -> bool:
    """Decide whether inliers were picked because they were flagged.

    Args:
      calibration: the one that flagged them.
      is_flagged: for each image, at the default alpha.
      weights: those of a group sum to one.

    Returns:
      Whether a random sample would have had fewer flags. If the images that pass outnumber the
      calibration, they are the better sample of the inliers, and the result is False.
    """
    alpha, size = calibration.default_alpha, calibration.group_count
    flagged_count, count = round(weights[is_flagged].sum()), round(weights.sum())
    rank = max(int(round(alpha * (size + 1), 6)), 1)
    probability = stats.betabinom.sf(flagged_count - 1, count, rank, size + 1 - rank)
    is_frequent = flagged_count >= np.clip(3 * alpha, recalibration.MAX_FLAGGED_FRACTION, 1) * count
    return bool(count - flagged_count < size and (is_frequent or probability < _SELECTION_LEVEL))


def embed_images(
    state: DetectorState, dataset: datasets.Dataset, is_flagged: Mask
) -> tuple[Split, Samples]:
    """Embed flagged images, and as large a sample of all images as `train` would.

    Args:
      state: the detector's.
      dataset: new images.
      is_flagged: whether the detector flags each.

    Returns:
      Their split and their samples. Images that were picked for their flags have a weight of 0.
    """
    config, scorer, stored = state.config, state.scorer_states.embedding, state.update_state
    assert scorer is not None and stored is not None
    rng = np.random.default_rng(config.seed)
    groups = grouping.find_groups(rng, config, dataset) + stored.samples.groups.max() + 1
    order = splits.interleave_groups(rng, groups)
    size = splitting.get_sample_size(scorer.bank.patches.shape[1])
    is_sampled = np.isin(np.arange(len(order)), order[:size])
    is_kept = is_sampled | np.isin(np.arange(len(order)), order[is_flagged[order]][:size])
    dataset, groups, is_flagged = dataset.take(is_kept), groups[is_kept], is_flagged[is_kept]
    # A false alarm is embedded without jitter, so that it matches itself exactly.
    subsets = {True: np.flatnonzero(~is_flagged), False: np.flatnonzero(is_flagged)}
    features = trees.concatenate_trees(
        embedding_features.extract_training_features(
            config, scorer.backbone, dataset, indices, scorer.framing, allow_jitter
        )
        for allow_jitter, indices in subsets.items()
        if len(indices)
    )
    features = trees.index_tree(features, np.argsort(np.concatenate(list(subsets.values()))))
    rows = np.arange(len(groups))
    split = Split(
        dataset, groups, rows, rows, rows, True, None, scorer.backbone, features, scorer.framing
    )
    no_images = bank_images.BankImages(rows[:0], (), rows[:0], trees.index_tree(features, rows[:0]))
    inputs = bank_images.build_fit_inputs(config, split, no_images)
    samples = sampling.build_samples(state.scorer_states, split, inputs)

    is_atypical = ~is_sampled[is_kept]
    if is_selected_by_flags(state.calibration, is_flagged, samples.weights):
        is_atypical |= is_flagged
    hashes = matching.compute_perceptual_hashes(dataset.images.pixels)
    is_atypical |= matching.is_duplicate(hashes, state.calibration.hashes)  # counted already
    weights = np.zeros(len(groups))
    weights[~is_atypical] = conformal.compute_group_weights(groups[~is_atypical])
    return split, samples._replace(weights=weights, is_pinned=is_flagged)
