import numpy as np
from scipy import ndimage

from debias_vae.quality import checks


def test_a_blurred_photo_is_distinguished_from_one_with_a_soft_background():
    photos = np.random.default_rng(0).random((40, 8, 8)).repeat(12, 1).repeat(12, 2)
    photos[0, :, 20:] = ndimage.gaussian_filter(photos[0], 4)[:, 20:]
    photos[1] = ndimage.gaussian_filter(photos[1], 2)
    sharpness = checks.compute_sharpness_statistics(photos[..., None].astype("f4")).sharpness
    assert np.flatnonzero(checks.find_blurry_images(sharpness, np.ones(40, bool))).tolist() == [1]


def test_a_label_is_suggested_only_if_the_embeddings_separate_the_classes():
    rng, true_classes = np.random.default_rng(0), np.arange(300) % 3
    given_classes = np.concatenate([[1, -1], true_classes[2:]])
    for signal, expected in ((6, [0]), (0, [])):
        embeddings = signal * np.eye(3, 20)[true_classes] + rng.normal(size=(300, 20))
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        actual = checks.suggest_labels(embeddings, given_classes, np.ones(300, bool), 2.5)
        assert np.flatnonzero(actual >= 0).tolist() == actual[actual >= 0].tolist() == expected
