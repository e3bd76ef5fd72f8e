import numpy as np
import pytest
from numpy.testing import assert_allclose

from debias_vae.maths import gaussian


@pytest.mark.parametrize("width", [5, 60])
def test_leave_one_group_out_distance_equals_a_refit(width):
    rng = np.random.default_rng(0)
    rows, deltas = rng.normal(3, 1, (30, width)), rng.normal(0, 1, (6, width))
    model, held_out_distances = gaussian.fit_gaussian(
        rows, np.arange(30) // 3, deltas, np.arange(6)
    )

    def compute_distance(x, train_rows, train_deltas):
        centered, offset = train_rows - train_rows.mean(0), x - train_rows.mean(0)
        covariance = centered.T @ centered / 30 + train_deltas.T @ train_deltas / 6
        return offset @ np.linalg.solve(covariance + model.ridge * np.eye(width), offset)

    expected = compute_distance(rows[1], rows[3:], deltas[1:])
    assert held_out_distances[1] == pytest.approx(expected, rel=1e-4)
    test_rows = rng.normal(3, 1, (1, width))
    expected = compute_distance(test_rows[0], rows, deltas)
    assert_allclose(gaussian.squared_distance(model, test_rows), expected, rtol=1e-3)
