"""Generate statistically dependent variants of images."""

import numpy as np
from scipy import ndimage


def add_noise(rng, image):
    return (image + rng.normal(0, 0.02, image.shape)).clip(0, 1)


def mirror_and_shift(rng, image):
    return ndimage.shift(image[:, :: rng.choice([1, -1])], rng.integers(-2, 3, 2), order=0)


def repeat_images(images, transform, count):
    """Return `count` consecutive transformed copies of each uint8 image, in [0, 1]."""
    rng = np.random.default_rng(0)
    return np.array([transform(rng, image / 255) for image in images for _ in range(count)])
