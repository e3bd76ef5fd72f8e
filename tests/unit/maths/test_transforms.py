import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from debias_vae.maths import transforms

IMAGE = np.random.default_rng(0).random((32, 32, 1), "f4")


def transform_image(*labels):
    return np.asarray(jax.jit(transforms.apply_transform)(IMAGE, np.array(labels, "f4")))


def test_identity_and_horizontal_shift():
    assert_allclose(transform_image(0, 1, 1, 1, 1), IMAGE, atol=1e-6)
    assert_allclose(transform_image(0, 2, 1, 1, 1)[:, 2:], IMAGE[:, :-2], atol=1e-6)


def test_first_label_enumerates_the_eight_symmetries():
    symmetries = [np.rot90(image, k) for image in (IMAGE, IMAGE[::-1]) for k in range(4)]
    matches = [
        [np.allclose(transform_image(label, 1, 1, 1, 1), expected) for expected in symmetries]
        for label in range(8)
    ]
    assert (np.sum(matches, 0) == 1).all()


def test_log_prob_of_uniform_logits():
    actual = jax.jit(transforms.log_prob)(jnp.zeros(20), transforms.TEST_TRANSFORMS[1])
    assert actual == pytest.approx(-np.log(8 * 3**4))
