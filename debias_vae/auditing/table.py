"""The audit's findings as output rows, in source order."""

import numpy as np
from jaxtyping import Shaped

from debias_vae.auditing import findings
from debias_vae.data.datasets import Dataset
from debias_vae.inference import batching, predict
from debias_vae.inference.scores import LIKELIHOODS, Scores
from debias_vae.inference.state import DetectorState
from debias_vae.maths import trees


def build_table(
    state: DetectorState,
    dataset: Dataset,
    result: findings.Findings,
    labels: Shaped[np.ndarray, " N"],
) -> Scores:
    """Build the audit's rows.

    Args:
      state: the detector whose VAE gives the likelihood columns.
      dataset: the collection.
      result: the findings for its readable images.
      labels: the label of every image in the source, or "".

    Returns:
      The columns of `score`, and the audit's six.
    """
    images, scatter = dataset.images, dataset.scatter_to_source_order
    decode_options = predict.get_decode_options(state, include_patches=False)
    likelihoods = trees.concatenate_trees(
        batching.compute_likelihood_columns(state, batch, LIKELIHOODS, state.config.num_samples)
        for batch in dataset.read_batches(decode_options, np.arange(len(images.ids)), "Scoring")
    )
    class_names = np.append(np.unique(labels[labels != ""]), "")
    representatives = np.array([*map(str, images.ids[result.representative])], object)
    numbers = {
        "score": -result.anomaly_score,
        "p_value": np.exp(-result.anomaly_score),
        **likelihoods,
    }
    columns = {name: scatter(values.astype(float), np.nan) for name, values in numbers.items()}
    issue = scatter(result.issue, "unreadable")
    reasons = np.array([findings.ISSUES.get(name, "") for name in result.issue], object)
    reasons[result.is_copy & (result.issue == "misfiled")] = findings.LABEL_CONFLICT
    order = np.argsort(np.nan_to_num(columns["score"], nan=-np.inf), kind="stable")
    columns |= {
        "id": scatter(images.ids, dataset.unreadable.ids),
        "error": scatter(images.errors, dataset.unreadable.errors),
        "top_reason": scatter(reasons, findings.ISSUES["unreadable"]),
        "rank": np.argsort(order) + 1,
        "issue": issue,
        "duplicate_of": scatter(np.where(result.is_copy, representatives, ""), ""),
        "label": labels,
        "suggested_label": scatter(class_names[result.suggested_class], ""),
        "leakage": scatter(result.leakage, ""),
    }
    return Scores.from_arrays(columns, result.threshold)
