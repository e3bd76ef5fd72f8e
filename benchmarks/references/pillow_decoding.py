"""Decode image files with plain Pillow in one process per core, and print the rates as JSON."""

import argparse
import json
import multiprocessing
import os
import pathlib
from collections.abc import Callable

from PIL import Image

from benchmarks.harness.timing import time_call

_RESIZED_SIZE = (252, 252)
_CHUNK_SIZE = 16


def _decode_image(path: pathlib.Path) -> None:
    with Image.open(path) as image:
        image.load()


def decode_and_resize(path: pathlib.Path) -> None:
    """Do the host's work of a PyTorch loader for one file, and discard the result.

    Args:
      path: The image file.
    """
    with Image.open(path) as image:
        image.convert("RGB").resize(_RESIZED_SIZE, Image.Resampling.BICUBIC)


def main() -> None:
    """Print the images per second of decoding, with and without resizing."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=pathlib.Path, nargs="+", metavar="FILE")
    parser.add_argument("--passes", type=int, default=1, help="timed passes over the files")
    arguments = parser.parse_args()
    paths = arguments.files * arguments.passes

    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:

        def measure_rate(function: Callable[[pathlib.Path], None]) -> float:
            pool.map(function, arguments.files, 1)  # each worker imports Pillow's plugins
            return len(paths) / time_call(lambda: pool.map(function, paths, _CHUNK_SIZE))

        rates = {"decode": measure_rate(_decode_image), "resize": measure_rate(decode_and_resize)}
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
