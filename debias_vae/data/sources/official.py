"""The official archives of the datasets that TFDS lacks or often fails to download."""

from pathlib import Path

from debias_vae.data.batch import Source
from debias_vae.data.sources import archives, array_files, files


def open_kmnist(directory: Path, split: str) -> Source:
    """Open KMNIST.

    Args:
      directory: The directory of its IDX files, which are named as MNIST's are.
      split: "train" or "test".

    Returns:
      The images of `split`.
    """
    prefix = "train" if split == "train" else "t10k"
    return array_files.open_idx(str(directory / f"{prefix}-images-idx3-ubyte.gz"))


def open_gtsrb(directory: Path, split: str) -> Source:
    """Open GTSRB.

    Args:
      directory: The directory of the zip archives of its final training and test images.
      split: "train" or "test".

    Returns:
      The images of `split`.
    """
    part = "Training" if split == "train" else "Test"
    return archives.open_zip(str(directory / f"GTSRB_Final_{part}_Images.zip"))


def open_celeba(directory: Path, split: str) -> Source:
    """Open CelebA.

    Args:
      directory: The directory of the archive of aligned faces and the partition list.
      split: "train" for the official partition 0, or "test" for partition 2.

    Returns:
      The images of `split`.
    """
    rows = map(str.split, (directory / "list_eval_partition.txt").read_text().splitlines())
    code = "0" if split == "train" else "2"
    names = {f"img_align_celeba/{row[0]}" for row in rows if row[1:] == [code]}
    return archives.open_zip(str(directory / "img_align_celeba.zip"), names.__contains__)


def open_compcars(directory: Path, split: str) -> Source:
    """Open the CompCars surveillance images, whose encrypted multipart archive must be extracted.

    Args:
      directory: The directory that contains `sv_data`.
      split: "train" or "test".

    Returns:
      The images of `split`.
    """
    root = directory / "sv_data"
    names = (root / f"{split}_surveillance.txt").read_text().split()
    return files.from_paths(str(root), names, {}, prefix=f"{root / 'image'}/")
