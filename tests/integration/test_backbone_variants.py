"""Tests of detectors whose backbone differs from the default architecture."""

import numpy as np

import debias_vae
from tests.support.images import add_defect, make_product_images
from tests.unit.models.fixtures.write_checkpoints import DIRECTORY


def test_backbone_with_registers_is_saved_and_scores_the_same_after_loading(tmp_path):
    config = {"filters": 2, "latents": 2, "batch_size": 16, "steps": 2, "validations": 1}
    config |= {"backbone": str(DIRECTORY / "registers"), "backbone_size": 32}
    detector = debias_vae.fit(make_product_images(40), workdir=tmp_path, **config)
    inliers = make_product_images(2, seed=1)
    images = np.concatenate([inliers, add_defect(inliers)])
    expected = detector.score(images).score
    assert expected[2:].max() < expected[:2].min()
    np.testing.assert_allclose(debias_vae.load(tmp_path).score(images).score, expected, rtol=1e-5)
    with np.load(tmp_path / "detector.npz") as arrays:
        assert any(key.endswith("register_tokens") for key in arrays)
