import numpy as np

from debias_vae.data.duplicates import matching
from tests.support.images import read_images


def test_the_approximate_search_finds_the_same_pairs_as_the_exact_one(images, monkeypatch):
    x = read_images(images["fashion_train"][:3000]).pixels
    copies = x[:300] + np.random.default_rng(0).normal(0, 0.01, x[:300].shape).astype("f4")
    hashes = matching.compute_perceptual_hashes(np.concatenate([x, copies]))
    exact = set(matching.find_duplicate_pairs(hashes, hashes))
    monkeypatch.setattr(matching, "_MAX_CELL_SIZE", 1024)
    assert len(exact ^ set(matching.find_duplicate_pairs(hashes, hashes))) <= 6
    assert sum((3000 + index, index) in exact for index in range(300)) > 290
