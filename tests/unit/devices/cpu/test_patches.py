import jax
import numpy as np
import pytest

from debias_vae.devices.cpu import patches
from tests.support.reference_layers import sample_normal


def test_patches_are_strided_windows_and_overlap_add_is_the_adjoint():
    image, cotangent = sample_normal(6, 6, 2), sample_normal(3, 3, 4, 4, 2)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    expected = np.lib.stride_tricks.sliding_window_view(padded, (4, 4, 2))[::2, ::2, 0]
    np.testing.assert_array_equal(jax.jit(patches.extract_patches)(image), expected)
    actual = np.vdot(image, jax.jit(patches.overlap_add)(cotangent))
    assert actual == pytest.approx(np.vdot(expected, cotangent), rel=1e-4)
