"""Combines the checks into one issue, one score and one p-value for each image."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from debias_vae.auditing import files
from debias_vae.data.datasets import Dataset
from debias_vae.data.duplicates.copies import Copies
from debias_vae.data.duplicates.search import Groups
from debias_vae.inference.scores import UNREADABLE
from debias_vae.maths import conformal
from debias_vae.models.backbone import BackboneFeatures
from debias_vae.quality import checks, filters

# The issues in order of rank, each with its reason.
ISSUES = {
    "unreadable": UNREADABLE,
    "blank": "it shows nothing",
    "foreign": "it is unlike the rest of the collection",
    "blurry": "it is far less sharp than the rest",
    "misfiled": "it looks like another class",
    "duplicate": "it is the same picture as another",
}
LABEL_CONFLICT = "it is the same picture as one with another label"
# Nats added to the score of an image that a direct check finds, which flags it at any alpha.
_ISSUE_SCORE_OFFSETS = {"blank": 80, "foreign": 60, "blurry": 40, "misfiled": 30, "duplicate": 20}
_MAX_SCORE = 700.0  # keeps a float64 p-value above zero
# Edge embeddings confuse classes more often than a backbone's do.
_MIN_LABEL_Z, _MIN_LABEL_Z_WITHOUT_BACKBONE = 2.5, 3.5
_MIN_PLACEHOLDER_COUNT = 3  # a graphic with this many copies is a placeholder


class Findings(NamedTuple):
    """The audit's result for each readable image."""

    issue: Shaped[np.ndarray, " N"]  # a key of `ISSUES`, or ""
    anomaly_score: Float[np.ndarray, " N"]  # the negative log p-value
    threshold: float  # images with a p-value up to this have an issue
    representative: Groups  # the index of the copy to keep, which may be its own
    is_copy: filters.Mask  # whether the issue is that another copy is kept
    suggested_class: Int[np.ndarray, " N"]  # -1 unless the issue is "misfiled"
    leakage: Shaped[np.ndarray, " N"]  # the splits that hold the picture, if there are several
    is_removable: filters.Mask  # it has an issue, and no kept image is read through its file


def _select_representatives(groups: Groups, *keys: np.ndarray) -> Groups:
    """Return the member of each image's group that sorts first by `keys`, then by index."""
    order = np.lexsort(keys[::-1])
    labels, first_positions = np.unique(groups[order], return_index=True)
    return order[first_positions][np.searchsorted(labels, groups)]


def _get_label_embeddings(
    dataset: Dataset, features: BackboneFeatures | None
) -> tuple[Float[np.ndarray, "N D"], float]:
    """Return the embeddings by which labels are judged, and the z-score that they require."""
    if features is None:
        return checks.compute_edge_embeddings(dataset.images.pixels), _MIN_LABEL_Z_WITHOUT_BACKBONE
    return features.cls_embedding, _MIN_LABEL_Z


def find_issues(
    dataset: Dataset,
    copies: Copies,
    statistics: checks.SharpnessStatistics,
    features: BackboneFeatures | None,
    classes: checks.Classes,
    alpha: float,
) -> Findings:
    """Run every check. The copies of a picture count once in each estimate of what is normal.

    Args:
      dataset: the images.
      copies: their groups of copies.
      statistics: their sharpness and flatness.
      features: their backbone features, or None without a backbone.
      classes: their classes.
      alpha: the false discovery rate among the images flagged as foreign.

    Returns:
      Each image's issue and score.
    """
    images, groups, indices = dataset.images, copies.groups, np.arange(len(classes))
    is_blank, is_mask = filters.find_blank_images(images.pixels), filters.find_mask_images(images)
    is_valid = ~is_blank & ~is_mask | np.all((is_blank | is_mask)[groups])
    is_blurry = checks.find_blurry_images(statistics.sharpness, (groups == indices) & is_valid)
    embeddings, min_z = _get_label_embeddings(dataset, features)

    has_conflict = np.isin(groups, groups[classes != classes[groups]])
    label_fit = checks.compute_label_fit(
        embeddings, classes, (groups == indices) & is_valid & ~has_conflict, has_conflict
    )
    chains = files.resolve_entries(images.ids, groups)
    link_depths = np.array([len(chains.get(index, ())) for index in indices.tolist()])
    label = classes[_select_representatives(groups, -label_fit)]
    kept = _select_representatives(
        groups, ~is_valid, classes != label, is_blurry, copies.quality_ranks, link_depths
    )
    references = (kept == indices) & is_valid
    is_graphic = checks.find_graphics(statistics.flatness, references)

    if features is None:
        scores = checks.score_by_statistics(images.pixels, references, classes)
    else:
        scores = checks.score_by_embeddings(
            features.global_embedding, references & ~is_graphic, classes
        )
    scores = scores[kept].clip(0, _MAX_SCORE)
    threshold = min(conformal.compute_fdr_threshold(np.exp(-scores[references]), alpha), alpha)
    threshold = max(threshold, np.exp(-min(_ISSUE_SCORE_OFFSETS.values())))
    is_outlier = np.exp(-scores) <= threshold
    # A graphic is foreign if it is also anomalous or repeated; a product on white is neither.
    first_rows = files.find_repeated_rows(chains, groups, classes)
    is_repeated = np.bincount(groups, first_rows == indices)[groups] >= _MIN_PLACEHOLDER_COUNT
    is_foreign = is_mask | (is_graphic & (is_repeated | (scores > np.log(10)) | (features is None)))

    inliers = references & ~is_outlier & ~is_foreign
    suggested = checks.suggest_labels(embeddings, classes, inliers, min_z)[kept]
    is_copy = (first_rows != kept) & ~is_blank
    is_conflict = is_copy & (classes != classes[kept]) & (classes >= 0) & ~is_foreign[kept]
    suggested = np.where(is_conflict & (suggested < 0), classes[kept], suggested)
    direct_checks = [
        (is_conflict, "misfiled"),
        (is_copy, "duplicate"),
        (is_blank, "blank"),
        (is_foreign, "foreign"),
        (is_blurry, "blurry"),
        (suggested >= 0, "misfiled"),
    ]
    issue = filters.select_reasons(*direct_checks, (is_outlier, "foreign"))
    is_direct = np.any([mask for mask, _ in direct_checks], axis=0)
    scores += is_direct * np.array([_ISSUE_SCORE_OFFSETS.get(name, 0) for name in issue])
    return Findings(
        issue,
        scores.clip(max=_MAX_SCORE),
        threshold,
        kept,
        is_copy,
        np.where(issue == "misfiled", suggested, -1),
        files.find_leakage(dataset, np.where(is_blank, indices, groups)),
        ~files.find_needed_files(chains, issue == ""),
    )
