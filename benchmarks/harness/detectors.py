"""Train detectors, and cache them in `--cache_directory`."""

import functools
import hashlib
import pathlib
from collections.abc import Sequence

import numpy as np

import debias_vae
from benchmarks.harness.datasets import ImageArray, load_dataset, load_photo_task
from benchmarks.harness.options import REPOSITORY_ROOT, Options

type TrainingImages = ImageArray | Sequence[pathlib.Path]


@functools.cache
def _hash_source_code() -> bytes:
    packages = (REPOSITORY_ROOT / name for name in ("debias_vae", "configs"))
    paths = sorted(path for package in packages for path in package.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _compute_cache_key(images: TrainingImages, settings: object) -> str:
    """Return a digest of the package's source code, the images and the `repr` of `settings`."""
    digest = hashlib.sha256(_hash_source_code() + repr(settings).encode())
    for image in images:
        digest.update(image.tobytes() if isinstance(image, np.ndarray) else image.read_bytes())
    return digest.hexdigest()[:12]


def fit_workdir(
    options: Options, name: str, images: TrainingImages, **fields: object
) -> pathlib.Path:
    """Train a detector, unless the cache has it.

    Args:
      options: Supplies the cache directory and the config overrides.
      name: The prefix of the workdir's name.
      images: The training images.
      **fields: Keyword arguments of `debias_vae.fit`. `--override` takes precedence.

    Returns:
      The workdir that holds the detector.
    """
    settings: dict = {**fields, **options.overrides}
    workdir = (
        options.cache_directory / f"{name}_{_compute_cache_key(images, sorted(settings.items()))}"
    )
    if not (workdir / "detector.npz").exists():
        debias_vae.fit(images, **settings).save(workdir)
    return workdir


def fit_detector(
    options: Options, name: str, images: TrainingImages, **fields: object
) -> debias_vae.Detector:
    """Train a detector, or load it from the cache.

    Args:
      options: Supplies the cache directory and the config overrides.
      name: The prefix of the workdir's name.
      images: The training images.
      **fields: Keyword arguments of `debias_vae.fit`.

    Returns:
      The detector.
    """
    return debias_vae.load(fit_workdir(options, name, images, **fields))


def fit_fashion_workdir(options: Options) -> tuple[pathlib.Path, ImageArray]:
    """Train the default detector on Fashion-MNIST, unless the cache has it.

    Args:
      options: Supplies the data root and the cache directory.

    Returns:
      The workdir and the training images.
    """
    images = load_dataset(options, "fashion_mnist").train
    return fit_workdir(options, "fashion_mnist", images), images


def fit_photo_detector(
    options: Options, name: str, backbone: bool = True, train_count: int | None = None
) -> debias_vae.Detector:
    """Train the default detector of a photo task, or load it from the cache.

    Args:
      options: Supplies the data root and the cache directory.
      name: The task.
      backbone: Whether to use the pretrained backbone. The score then does not depend on the VAE,
        which therefore trains for only two steps.
      train_count: The number of training photos, from the first. The default is all of them.

    Returns:
      The detector.
    """
    fields = {"backbone": "facebook/dinov2-small", "steps": 2} if backbone else {"backbone": "none"}
    return fit_detector(options, name, load_photo_task(options, name).train[:train_count], **fields)
