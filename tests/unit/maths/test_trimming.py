import numpy as np
import pytest
from scipy import stats

from debias_vae.inference.calibration import Calibration
from debias_vae.maths import trimming


def trim_and_calibrate(scores):
    weights = np.ones(len(scores))
    limit = trimming.find_score_limit(scores, weights, trimming.compute_trimming_level(len(scores)))
    kept = np.sort(scores[scores > limit])
    return Calibration(kept, weights[: len(kept)], np.zeros((0, 33)), 0.0, len(scores) - len(kept))


def compute_flagged_fraction(calibration, scores):
    return np.mean(calibration.compute_p_values(scores) <= calibration.default_alpha)


@pytest.mark.parametrize("count", [20, 50, 200, 2000])
@pytest.mark.parametrize("shape", [2, 4, 50], ids=["very skewed", "skewed", "normal"])
def test_clean_scores_keep_the_false_alarms_within_one_and_a_half_alpha(count, shape):
    rng = np.random.default_rng(0)
    new_scores = -3 * stats.gamma.ppf(np.linspace(0, 1, 5002)[1:-1], shape)
    calibrations = [trim_and_calibrate(-3 * rng.gamma(shape, size=count)) for _ in range(200)]
    rate = np.mean([compute_flagged_fraction(x, new_scores) for x in calibrations])
    assert rate <= (1.5 if count < 2000 else 1.15) * max(0.01, 1 / (count + 1))


@pytest.mark.parametrize("defect_count", [4, 10])
def test_defects_among_the_scores_do_not_set_the_threshold(defect_count):
    rng, recalls = np.random.default_rng(0), []
    defects = -rng.normal(22, 4, 2000)
    for _ in range(50):
        clean = -rng.gamma(4, size=200)
        sets = clean, np.append(clean[defect_count:], rng.choice(defects, defect_count))
        recalls.append([compute_flagged_fraction(trim_and_calibrate(x), defects) for x in sets])
    clean_recall, contaminated_recall = np.mean(recalls, axis=0)
    assert contaminated_recall >= 0.9 * clean_recall > 0.85


def test_a_group_of_copies_counts_once():
    scores = -np.random.default_rng(0).gamma(4, size=100)
    scores[0] = -40
    repeated, weights = np.repeat(scores, 8), np.full(800, 1 / 8)
    assert trimming.find_score_limit(repeated, weights, 0.2) == -40


def test_identical_scores_and_tiny_sets_are_kept():
    assert (
        trimming.find_score_limit(np.full(50, -3.0) + np.arange(50) * 1e-4, np.ones(50), 0.2)
        == -np.inf
    )
    assert trimming.find_score_limit(np.array([-1.0, -2, -90]), np.ones(3), 0.2) == -np.inf


def test_excluded_groups_keep_the_minimum_alpha_and_widen_the_interval():
    scores, hashes = np.arange(-99.0, 0), np.zeros((0, 33))
    whole, trimmed = (Calibration(scores[k:], np.ones(99 - k), hashes, 0.0, k) for k in (0, 4))
    assert trimmed.min_alpha == whole.min_alpha == 0.01
    assert trimmed.compute_p_values(np.array([-200, -94.5])).tolist() == [0.01, 0.02]
    # The 95th percentiles of Beta(1, 99) and Beta(5, 95).
    assert "to 3% of inliers" in str(whole)
    assert "to 9% of inliers" in str(trimmed) and "4.0% excluded" in str(trimmed)
