import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft

from debias_vae import UserError
from debias_vae.maths import spectra

IMAGE = np.random.default_rng(0).random((32, 32, 1), "f4")


def test_bands_partition_scipys_dct():
    dct, averaging = spectra.build_dct_bands(32)
    assert_allclose(dct @ IMAGE[..., 0] @ dct.T, fft.dctn(IMAGE[..., 0], norm="ortho"), atol=1e-5)
    total_energy = np.exp(spectra.compute_band_energies(IMAGE)) @ (averaging > 0).sum(0)
    assert total_energy == pytest.approx((IMAGE**2).sum(), rel=1e-4)


def test_unoriented_bands_are_the_dc_coefficient_and_rings():
    _, averaging = spectra.build_dct_bands(32, oriented=False)
    expected = np.digitize(np.hypot(*np.indices((32, 32))), [0.5, 2, 4, 7, 11, 16, 22, 28, 36])
    assert_array_equal(averaging.argmax(1), expected.ravel())
    assert_allclose(averaging.sum(0), 1, rtol=1e-5)


def test_invalid_channel_count_raises():
    with pytest.raises(UserError, match=r"\[S, S, 1\]"):
        spectra.compute_band_energies(jnp.zeros((8, 8, 8)))
