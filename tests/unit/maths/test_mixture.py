import numpy as np
import pytest
from scipy import stats

from debias_vae.maths import mixture


def test_mixture_of_few_rows_is_one_regularized_gaussian():
    rows = np.random.default_rng(0).normal(size=(20, 4)) @ np.random.default_rng(1).normal(
        size=(4, 4)
    )
    ridge = (0.015 + 0.05 * 4 / 20) * np.diag((rows.std(0) + 1e-3) ** 2)
    expected = stats.multivariate_normal(rows.mean(0), np.cov(rows.T, bias=True) + ridge)
    actual = mixture.log_density(mixture.fit_mixture(rows, 0), rows[0])
    assert actual == pytest.approx(expected.logpdf(rows[0]), rel=1e-4)


def test_component_count_grows_with_the_row_count():
    assert len(mixture.fit_mixture(np.random.default_rng(0).normal(size=(500, 4)), 0).means) == 5
