import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score

from debias_vae import UserError
from debias_vae.maths import metrics


def test_metrics_of_a_small_example():
    actual = metrics.compute_detection_metrics(
        np.array([2.0, 4, 6, 8]), np.array([0.0, 1, 1.5, 3, 7])
    )
    assert_allclose(actual, [16 / 20, (3 + 4 / 5 + 5 / 8) / 5, 1 / 4, 3 / 4])


def test_column_vectors_raise():
    with pytest.raises(UserError, match=r"inliers .* \[N\]"):
        metrics.compute_detection_metrics(np.zeros((3, 1)), np.zeros((3, 1)))


@pytest.mark.parametrize("seed", range(5))
def test_best_f1_matches_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    inliers, outliers = rng.integers(3, 12, 40), rng.integers(0, 9, 15)
    scores, labels = np.concatenate([inliers, outliers]), np.repeat([0, 1], [40, 15])
    expected = max(f1_score(labels, scores <= threshold) for threshold in np.unique(scores))
    assert metrics.compute_best_f1(inliers, outliers) == pytest.approx(expected)
