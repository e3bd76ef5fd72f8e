"""Image datasets from tensorflow-datasets, in `$TFDS_DATA_DIR` or `~/tensorflow_datasets`.

Images are taken still encoded, so that they pass through the same decoder as any file.
"""

import contextlib
import importlib.util
import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from debias_vae import progress
from debias_vae.data.batch import EncodedBatch, Source, iterate_shard_ranges
from debias_vae.data.decoding import formats
from debias_vae.data.decoding.decoded_image import DecodedImage
from debias_vae.data.sources import files
from debias_vae.errors import UserError, summarize_error


def _require_tensorflow(purpose: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(f"{purpose} needs TensorFlow. Install this package's 'tfds' extra.")


def _has_array_record() -> bool:
    """Return whether array_record is installed, which TFDS requires on Linux only."""
    return importlib.util.find_spec("array_record") is not None


def _prepare_builder(name: str) -> Any:
    import tensorflow_datasets as tfds

    directory = tfds.core.constants.get_default_data_dir()
    # Unlike tfds.builder, this asks no server about a dataset that is already on disk.
    with contextlib.suppress(tfds.core.DatasetNotFoundError):
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=directory)
    _require_tensorflow(f"The TFDS dataset {name} is not in {directory}, and preparing it")
    progress.log_message(f"Downloading and preparing the TFDS dataset {name} in {directory}.")
    try:
        file_format = "array_record" if _has_array_record() else "tfrecord"
        builder = tfds.builder(name, data_dir=directory, file_format=file_format)
        builder.download_and_prepare()
    except Exception as error:
        raise UserError(
            f"TFDS could not prepare {name}: {summarize_error(error)} "
            "Check the name, or download the images and name their directory."
        ) from error
    return builder


def _find_image_key(builder: Any) -> str:
    import tensorflow_datasets as tfds

    features = builder.info.features
    keys = [key for key in features if isinstance(features[key], tfds.features.Image)]
    if "image" not in keys and len(keys) != 1:
        raise UserError(f"The TFDS dataset {builder.name} has no single image feature.")
    return "image" if "image" in keys else keys[0]


def _decode_float_image(png: bytes) -> DecodedImage:
    """Return a float32 image, each value of which TFDS stores as the bytes of an RGBA pixel."""
    return DecodedImage(formats.read_image(io.BytesIO(png)).values.view("<f4"))


def open_tfds(name: str, split: str) -> Source:
    """Open a split of a TFDS dataset, preparing the dataset first if necessary.

    Args:
      name: The name of the dataset, with an optional config and version.
      split: A split, or a slice of one such as `train[:10%]`.

    Returns:
      A source whose ids are indices in `split`.

    Raises:
      UserError: If the dataset or the split is unavailable, or its file format cannot be read.
    """
    import tensorflow_datasets as tfds

    builder = _prepare_builder(name)
    key = _find_image_key(builder)
    try:
        length = builder.info.splits[split].num_examples
    except (KeyError, ValueError, AssertionError) as error:
        split_names = ", ".join(builder.info.splits)
        raise UserError(f"{name} has no split {split!r}. Use one of {split_names}.") from error
    holds_floats = builder.info.features[key].np_dtype == np.float32
    decoders = {key: tfds.decode.SkipDecoding()}

    def read_array_record(index_ranges: Iterator[range]) -> Iterator[list[bytes]]:
        records = builder.as_data_source(split, decoders=decoders)
        return (
            [row[key] for row in records.__getitems__(list(indices))] for indices in index_ranges
        )

    def read_tfrecord(index_ranges: Iterator[range]) -> Iterator[list[bytes]]:
        read_config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        dataset = builder.as_dataset(split, decoders=decoders, read_config=read_config)
        rows, position = dataset.as_numpy_iterator(), 0
        for indices in index_ranges:
            part = itertools.islice(rows, indices.start - position, indices.stop - position)
            yield [row[key] for row in part]
            position = indices.stop

    file_formats, read = tfds.core.FileFormat, read_array_record
    if builder.info.file_format in (file_formats.TFRECORD, None):
        _require_tensorflow(f"{name} is stored as TFRecord, and reading that")
        read = read_tfrecord
    elif builder.info.file_format != file_formats.ARRAY_RECORD:  # TFDS ignores slices of Parquet
        raise UserError(f"Prepare {name} again with file_format='tfrecord'.")
    elif not _has_array_record():
        raise UserError(
            f"{name} is stored as ArrayRecord, and the array_record package is missing. Install "
            "it, or prepare the dataset again with file_format='tfrecord'."
        )

    def iterate_batches(shard: slice) -> Iterator[EncodedBatch]:
        index_ranges = list(iterate_shard_ranges(length, 8 * files.FILES_PER_BATCH, shard))
        for indices, images in zip(index_ranges, read(iter(index_ranges)), strict=True):
            yield EncodedBatch(
                indices, [*map(_decode_float_image, images)] if holds_floats else images
            )

    return Source(f"tfds:{name}:{split}", length, iterate_batches)
