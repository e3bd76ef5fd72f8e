import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from debias_vae.maths import conformal


def test_p_values_and_thresholds_of_a_small_example():
    calibration_scores, steps = np.array([1.0, 2.0, 3.0]), conformal.steps(np.ones(3))
    actual = conformal.compute_p_values(np.array([0, 2, 2.5, 9, np.nan]), calibration_scores, steps)
    assert_allclose(actual, [0.25, 0.75, 0.75, 1, np.nan])
    assert conformal.compute_score_threshold(0.5, calibration_scores, steps) == 2
    assert conformal.compute_score_threshold(0.2, calibration_scores, steps) is None
    assert [conformal.compute_min_group_count(alpha) for alpha in (0.01, 0.03, 0.5)] == [99, 33, 1]


def test_each_group_has_unit_weight():
    actual = conformal.steps(conformal.compute_group_weights(np.array([7, 7, 2])))
    assert_allclose(actual, [1 / 3, 1.5 / 3, 2 / 3, 1])


def test_fpr_interval_has_its_nominal_coverage():
    rates = np.sort(np.random.default_rng(0).random((4000, 199)), axis=1)[:, 9]  # alpha 0.05
    lower, upper = conformal.compute_fpr_interval(0.05, 199, 0.9)
    assert [np.mean(rates < lower), np.mean(rates > upper)] == pytest.approx(
        [0.05, 0.05], abs=0.012
    )


@given(hnp.arrays(float, st.integers(1, 30), elements=st.floats(1e-4, 1)))
def test_fdr_threshold_matches_scipy(p_values):
    expected = stats.false_discovery_control(p_values) <= 0.1234
    assert_array_equal(p_values <= conformal.compute_fdr_threshold(p_values, 0.1234), expected)


def test_fdr_threshold_includes_a_tie_and_ignores_nan():
    p_values = np.array([0.25, 0.25, np.nan, 1, 1])
    assert conformal.compute_fdr_threshold(p_values, 0.5) == 0.25
    assert conformal.compute_fdr_threshold(p_values, 0.49) == 0


def test_drift_is_detected_for_shifted_inliers_and_not_for_outliers():
    rng = np.random.default_rng(0)

    def detect_drift(p_values):
        bin_counts = conformal.count_p_value_bins(p_values, 1000)
        return conformal.detect_drift(len(p_values), *bin_counts, 1000)

    assert not detect_drift(rng.random(1000))
    assert not detect_drift(np.append(rng.random(300), np.full(700, 0.001)))
    assert detect_drift(stats.norm.cdf(rng.normal(-1.5, 1, 1000)))
    assert detect_drift(np.full(50, 0.001))
