import numpy as np
import pytest

from debias_vae.maths import gaussian, modes


def sample_embeddings(sizes, noise=0.05):
    rng = np.random.default_rng(0)
    x = np.repeat(np.eye(40)[: len(sizes)], sizes, axis=0) + rng.normal(0, noise, (sum(sizes), 40))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([200], [200]),
        ([180, 20], [20, 180]),
        ([100, 100], [100, 100]),
        ([60, 60, 60, 20], [20, 60, 60, 60]),
        ([40, 3], [43]),
        ([178, 20, 1, 1], [20, 178]),
    ],
)
def test_products_become_modes_and_outliers_do_not(sizes, expected):
    actual = sorted(map(len, modes.find_modes(sample_embeddings(sizes))))
    assert actual == pytest.approx(expected, abs=sizes.count(1))  # a single outlier may join one


def test_varied_or_identical_images_are_one_mode():
    assert len(modes.find_modes(sample_embeddings([200], noise=0.2))) == 1
    assert len(modes.find_modes(sample_embeddings([30], noise=0))) == 1


def test_held_out_distances_leave_the_sample_out_of_its_modes_mean():
    x, ids = sample_embeddings([12, 5], noise=0.1), np.repeat([0, 1], [12, 5])

    def center(rows, row_ids):
        means = np.array([rows[row_ids == mode].mean(0) for mode in (0, 1)])
        return rows - means[row_ids], means

    centered = center(x, ids)[0]
    model, actual = gaussian.fit_gaussian(centered, np.arange(17), x[:0], ids[:0], ids)
    for index in (0, 16):
        others, means = center(np.delete(x, index, 0), np.delete(ids, index))
        covariance, offset = (
            others.T @ others / 17 + model.ridge * np.eye(40),
            x[index] - means[ids[index]],
        )
        assert actual[index] == pytest.approx(
            offset @ np.linalg.solve(covariance, offset), rel=1e-4
        )
