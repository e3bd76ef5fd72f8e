"""Parquet tables of paths, or of encoded images as on the Hugging Face Hub."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from debias_vae import storage
from debias_vae.data.batch import Source
from debias_vae.data.decoding import formats
from debias_vae.data.sources import files, manifests, path_lists
from debias_vae.errors import UserError, summarize_error

_SAMPLE_ROW_COUNT = 16
_MAX_DIGEST_BYTES = 64


@contextlib.contextmanager
def _open_table(path: str) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with storage.open_binary(path) as file:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"Cannot read {path}: {summarize_error(error)}") from error


def _is_binary(data_type: Any) -> bool:
    """Return whether an Arrow type is bytes, or a struct with a `bytes` field."""
    from pyarrow import types

    if types.is_struct(data_type):
        return data_type.get_field_index("bytes") >= 0
    value_type = data_type.value_type if types.is_dictionary(data_type) else data_type
    checks = (
        types.is_binary,
        types.is_large_binary,
        types.is_binary_view,
        types.is_fixed_size_binary,
    )
    return any(check(value_type) for check in checks)


def _read_cells(column: Any) -> list[Any]:
    """Return a column's values, with a struct reduced to its `bytes` or else its `path`."""
    import pyarrow
    import pyarrow.compute

    if pyarrow.types.is_struct(column.type) and _is_binary(column.type):
        names = [name for name in ("bytes", "path") if column.type.get_field_index(name) >= 0]
        fields = [pyarrow.compute.struct_field(column, name).to_pylist() for name in names]
        return [cells[-1] if cells[0] is None else cells[0] for cells in zip(*fields, strict=True)]
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):  # `datetime` lacks nanoseconds and years above 9999
        is_temporal = pyarrow.types.is_temporal(column.type)
        return column.cast(pyarrow.string()).to_pylist() if is_temporal else [None] * len(column)


def _read_sample(column: Any) -> list[Any]:
    """Return a column's cells, or nulls if its type cannot hold an image or a path."""
    from pyarrow import types

    is_other = types.is_temporal(column.type) or types.is_nested(column.type)
    return [None] * len(column) if is_other and not _is_binary(column.type) else _read_cells(column)


def _is_image_cell(cell: Any) -> bool:
    if isinstance(cell, bytes):  # a digest can start with a short signature by chance
        return formats.has_image_signature(cell) and len(cell) > _MAX_DIGEST_BYTES
    return isinstance(cell, str) and formats.has_image_suffix(cell)


def open_parquet(path: str, column: str | None = None) -> Source:
    """Open a Parquet table of paths or of encoded images.

    Args:
      path: The path of the table.
      column: The name of the image column, or None to infer it from the first rows.

    Returns:
      A source whose ids are the paths, or `FILE#ROW` for encoded images.

    Raises:
      UserError: If the file is damaged or its image column is ambiguous.
    """
    with _open_table(path) as table:
        schema, length = table.schema_arrow, table.metadata.num_rows
        first_batch = next(table.iter_batches(_SAMPLE_ROW_COUNT), None)
        sample = [*map(_read_sample, first_batch.columns)] if first_batch else [[]] * len(schema)
    binary = [index for index, field in enumerate(schema) if _is_binary(field.type)]
    encoded = [index for index in binary if any(map(_is_image_cell, sample[index]))]
    texts = [[c if isinstance(c, str) else "" for c in row] for row in zip(*sample, strict=True)]
    candidates = encoded or manifests.find_image_columns(texts)
    index = manifests.select_image_column(path, schema.names, candidates, column)

    def read_column(name: str) -> list[Any]:
        name = schema.names[manifests.find_column_index(path, schema.names, name)]
        with _open_table(path) as table:
            return _read_cells(table.read([name])[name])

    if index not in binary:
        cells = [cell and str(cell) for cell in read_column(schema.names[index])]
        return manifests.open_path_column(path, cells, read_column)

    def to_item(cell: bytes | str | None) -> bytes | str | UserError:
        if isinstance(cell, str):
            return path_lists.resolve_path(cell, os.path.dirname(path), path)
        return UserError("The row holds no image.") if cell is None else cell

    def iterate_images() -> Iterator[tuple[str, bytes | str | UserError]]:
        with _open_table(path) as table:
            batches = table.iter_batches(files.FILES_PER_BATCH, columns=[schema.names[index]])
            cells = (cell for batch in batches for cell in _read_cells(batch[0]))
            yield from ((f"{path}#{row}", to_item(cell)) for row, cell in enumerate(cells))

    return Source(
        path,
        length,
        lambda shard: files.select_shard(files.batch_items(iterate_images()), shard),
        column=lambda name: ["" if cell is None else str(cell) for cell in read_column(name)],
    )
