"""The demo and its packaged images. CREDITS.md has their sources and licenses."""

import importlib.resources

import numpy as np


def images() -> dict[str, np.ndarray]:
    """Load `fashion_train`, `fashion_test` and `mnist`, each uint8 of shape `[N, 28, 28]`."""
    with importlib.resources.files(__name__).joinpath("images.npz").open("rb") as file:
        return dict(np.load(file))
