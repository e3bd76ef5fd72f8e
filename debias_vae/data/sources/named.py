"""The paper's nine datasets, by name. To add one, put `<name>.npz` in the data directory."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from debias_vae.data.batch import EncodedBatch, Source
from debias_vae.data.decoding import formats
from debias_vae.data.sources import array_files, official, tfds
from debias_vae.errors import UserError


class NamedDataset(NamedTuple):
    """Where a dataset is read from when it has no .npz file."""

    label: str
    tfds_name: str = ""
    transposed: bool = False  # in TFDS
    archive: Callable[[Path, str], Source] | None = None
    files: tuple[str, ...] = ()  # that `archive` needs in `<data_dir>/<name>/`
    homepage: str = ""


NAMED_DATASETS = {
    "mnist": NamedDataset("MNIST", "mnist"),
    "fashion_mnist": NamedDataset("Fashion-MNIST", "fashion_mnist"),
    "emnist_letters": NamedDataset("EMNIST", "emnist/letters", transposed=True),
    "kmnist": NamedDataset(
        "KMNIST",
        "kmnist",
        archive=official.open_kmnist,
        files=("train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte.gz"),
        homepage="http://codh.rois.ac.jp/kmnist/",
    ),
    "svhn": NamedDataset("SVHN", "svhn_cropped"),
    "celeba": NamedDataset(
        "CelebA",
        "celeb_a",
        archive=official.open_celeba,
        files=("img_align_celeba.zip", "list_eval_partition.txt"),
        homepage="https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html",
    ),
    "compcars": NamedDataset(
        "CompCars",
        archive=official.open_compcars,
        files=("sv_data/image", "sv_data/train_surveillance.txt", "sv_data/test_surveillance.txt"),
        homepage="https://mmlab.ie.cuhk.edu.hk/datasets/comp_cars/",
    ),
    "gtsrb": NamedDataset(
        "GTSRB",
        archive=official.open_gtsrb,
        files=("GTSRB_Final_Training_Images.zip", "GTSRB_Final_Test_Images.zip"),
        homepage="https://benchmark.ini.rub.de/",
    ),
    "cifar10": NamedDataset("CIFAR-10", "cifar10"),
}


def get_label(name: str) -> str:
    """Get the display name of a dataset.

    Args:
      name: The name of the dataset.

    Returns:
      Its label in tables and figures, or `name` for a user's dataset.
    """
    return NAMED_DATASETS.get(name, NamedDataset(name)).label


def _has_archive(data_dir: Path, name: str) -> bool:
    required_files = NAMED_DATASETS.get(name, NamedDataset(name)).files
    return bool(required_files) and all(
        (data_dir / name / file).exists() for file in required_files
    )


def list_available(data_dir: Path) -> list[str]:
    """List the datasets that are on disk.

    Args:
      data_dir: The data directory.

    Returns:
      The names of the datasets in `data_dir`: the paper's first, then the user's.
    """
    npz_names = sorted(path.stem for path in data_dir.glob("*.npz"))
    names = dict.fromkeys([*NAMED_DATASETS, *npz_names])
    return [name for name in names if name in npz_names or _has_archive(data_dir, name)]


def _transpose_batch(encoded_batch: EncodedBatch) -> EncodedBatch:
    images = [formats.read_image(io.BytesIO(data)).values for data in encoded_batch.items]
    return EncodedBatch(encoded_batch.ids, np.stack(images).swapaxes(1, 2))


def _from_tfds(dataset: NamedDataset, split: str) -> Source:
    source = tfds.open_tfds(dataset.tfds_name, split)

    def iterate_upright_batches(shard: slice) -> Iterator[EncodedBatch]:
        return map(_transpose_batch, source.iterate_batches(shard))

    return (
        source._replace(iterate_batches=iterate_upright_batches) if dataset.transposed else source
    )


def open_named(data_dir: Path, name: str, split: str) -> Source:
    """Open a dataset from `<name>.npz`, else from its official files, else through TFDS.

    Args:
      data_dir: The data directory.
      name: The name of the dataset.
      split: "train" or "test".

    Returns:
      The source.

    Raises:
      UserError: If the dataset is unavailable. The message says which files to download.
    """
    npz_path, dataset = data_dir / f"{name}.npz", NAMED_DATASETS.get(name, NamedDataset(name))
    if npz_path.exists():
        return array_files.open_npz(str(npz_path), split)
    if dataset.archive and _has_archive(data_dir, name):
        return dataset.archive(data_dir / name, split)
    remedy = f"Save its train and test arrays as {npz_path}"
    if dataset.files:
        remedy += (
            f", or put {', '.join(dataset.files)} from {dataset.homepage} in {data_dir / name}"
        )
    try:
        if dataset.tfds_name:
            return _from_tfds(dataset, split)
    except UserError as error:
        raise UserError(f"{dataset.label} is missing. {remedy}. Otherwise: {error}") from error
    raise UserError(f"{dataset.label} is missing. {remedy}.")
