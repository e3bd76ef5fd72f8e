"""The drift statistic and its p-value."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from debias_vae.maths import conformal


def run_drift_test(scores, calibration_scores, excluded_count=0):
    group_count = len(calibration_scores) + excluded_count
    p_values = (1 + np.searchsorted(np.sort(calibration_scores), scores)) / (group_count + 1)
    bins = conformal.count_p_value_bins(p_values, group_count)
    return conformal.compute_drift_test(len(scores), *bins, group_count, excluded_count)


@given(st.integers(0, 300), st.integers(0, 300), st.integers(1, 200), st.integers(1, 200))
def test_rank_count_cdf_matches_scipy(count, other_count, rank_count, other_rank_count):
    arguments = count, count + other_count, rank_count, other_rank_count
    expected = stats.betabinom.cdf(*arguments)
    assert conformal.compute_rank_count_cdf(*arguments) == pytest.approx(expected, rel=1e-8, abs=0)


def test_calibration_error_remains_with_a_billion_images():
    actual = conformal.compute_rank_count_cdf(45 * 10**7, 10**9, 95, 95)
    assert actual == pytest.approx(stats.beta.cdf(0.45, 95, 95), rel=1e-4)


@pytest.mark.parametrize(
    ("inlier_count", "outlier_count", "excluded_count"),
    [(2000, 0, 0), (1000, 1000, 0), (2000, 0, 10), (60, 0, 0)],
)
def test_inliers_and_outliers_are_not_drift(inlier_count, outlier_count, excluded_count):
    rng, outliers = np.random.default_rng(0), np.full(outlier_count, -99)
    statistics, p_values = np.transpose(
        [
            run_drift_test(
                np.append(rng.normal(size=inlier_count), outliers),
                rng.normal(size=49),
                excluded_count,
            )
            for _ in range(500)
        ]
    )
    assert statistics.mean() == pytest.approx(0, abs=0.03)
    assert 0.01 < np.mean(p_values <= 0.1) <= 0.12


@pytest.mark.parametrize("image_count", [1000, 100_000])
@pytest.mark.parametrize("shift", [0.7, 1.5, 3, 20])
def test_statistic_matches_its_limit_for_shifted_gaussians(shift, image_count):
    def get_quantiles(count):
        return stats.norm.ppf(np.arange(1, count + 1) / (count + 1))

    binned, upper = stats.norm.sf(stats.norm.ppf([0.05, 0.525]) + shift)
    statistic, p_value = run_drift_test(get_quantiles(image_count) - shift, get_quantiles(999))
    assert statistic == pytest.approx(1 - 2 * upper / max(binned, 0.475), abs=0.01)
    assert p_value < 1e-9


def test_there_is_no_statistic_without_images_or_calibration_ranks():
    assert conformal.compute_drift_test(0, 0, 0, 100) is None
    assert conformal.compute_drift_test(50, 0, 50, 1) is None
    assert conformal.compute_drift_test(50, 50, 0, 100, excluded_count=60) is None
