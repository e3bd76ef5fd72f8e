import numpy as np
import pytest
from matplotlib.colors import hsv_to_rgb

from debias_vae.maths import hue


def compute_histograms(degrees, background=(0.5, 0.5, 0.5), gain=1.0):
    images = np.tile(np.float32(background), (len(degrees), 32, 32, 1))
    hsv = np.column_stack([np.mod(degrees, 360) / 360, np.full((len(degrees), 2), 0.7)])
    images[:, 10:20, 10:20] = hsv_to_rgb(hsv)[:, None, None]
    return hue.compute_histograms(gain * images)


@pytest.mark.parametrize("center", [0, 45, 130, 250])
@pytest.mark.parametrize("background", [(0.5, 0.5, 0.5), (0.5, 0.3, 0.55)])
def test_a_wrong_hue_scores_and_slight_changes_do_not(center, background):
    limits = hue.fit_limits(compute_histograms(center + np.linspace(-2, 2, 30), background))
    for gain in (0.8, 1.0):
        slight = compute_histograms(center + np.array([-10, 0, 10]), background, gain)
        assert hue.compute_violation(limits, slight).max() == 0
    wrong = compute_histograms(
        np.array([x for x in (60, 120, 180) if abs(x - center) >= 60]), background
    )
    assert hue.compute_violation(limits, wrong).min() > 10


def test_varying_hues_disable_the_check():
    limits = hue.fit_limits(compute_histograms(np.append(np.linspace(0, 60, 58), [120, 150])))
    assert hue.compute_violation(limits, compute_histograms(np.arange(0, 360, 20))).max() == 0
