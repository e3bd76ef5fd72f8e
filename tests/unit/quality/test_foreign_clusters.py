import numpy as np
import pytest

from debias_vae.quality.foreign_clusters import find_foreign_clusters


@pytest.mark.parametrize(
    ("count", "fraction", "subject_shift", "is_excluded"),
    [(1000, 0.04, 3, True), (4000, 0.04, 3, True), (1000, 0.04, 0, False), (1000, 0.15, 3, False)],
)
def test_only_small_clusters_with_an_unfamiliar_subject_are_foreign(
    count, fraction, subject_shift, is_excluded
):
    rng, is_member = np.random.default_rng(0), np.arange(count) < fraction * count
    vectors = [rng.normal(size=(count, 10)) + 2.5 * is_member[:, None] for _ in range(2)]
    scores = [rng.normal(size=count) + subject_shift * is_member for _ in range(2)]
    assert np.mean(find_foreign_clusters(vectors, scores) != (is_member & is_excluded)) < 0.002
