"""Write scores as CSV, JSON Lines or Parquet, one batch at a time."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import IO, Any

import numpy as np
import pyarrow as pa

from debias_vae import storage
from debias_vae.config import require_choice
from debias_vae.data.output_paths import STDOUT
from debias_vae.errors import UserError
from debias_vae.inference.scores import Scores
from debias_vae.provenance import Provenance
from debias_vae.storage import saving, spool
from debias_vae.storage.spreadsheet import escape_formula

# A relative path with `./` in front names the same file.
_ESCAPE_PREFIX_BY_COLUMN = {
    "id": "./",
    "duplicate_of": "./",
    "label": "'",
    "suggested_label": "'",
    "leakage": "'",
}
_METADATA_KEY = "debias_vae"
_ROW_GROUP_SIZE = 65536
_BOXES_TYPE = pa.list_(pa.list_(pa.int32()))

WriteTable = Callable[[pa.Table], object]
# Takes the applied alpha, which under `fdr` is not known when the outputs are opened.
BuildProvenance = Callable[[float], Provenance]


def _to_arrow_array(values: np.ndarray, null_mask: np.ndarray | None = None) -> pa.Array:
    if values.dtype == object:
        return pa.array(
            [storage.escape_path(value) if value != "" else "" for value in values], pa.string()
        )
    return pa.array(values, mask=np.isnan(values) if null_mask is None else null_mask)


def to_table(scores: Scores) -> pa.Table:
    """Convert scores to an Arrow table.

    Args:
        scores: The results for a batch of images.

    Returns:
        One row per image. Values that were not computed are null.
    """
    null_masks = {"outlier": np.isnan(scores.p_value) & (scores.error == "")}
    return pa.table(
        {
            name: pa.array(values, _BOXES_TYPE)
            if name == "boxes"
            else _to_arrow_array(values, null_masks.get(name))
            for name, values in scores.columns().items()
        }
    )


def attach_provenance(table: pa.Table, provenance: Provenance) -> pa.Table:
    """Store a job's provenance in a table's schema, from which Parquet writers copy it.

    Args:
        table: The result of `to_table`.
        provenance: The job's.

    Returns:
        The table, with a JSON object under the metadata key `debias_vae`.
    """
    return table.replace_schema_metadata({_METADATA_KEY: json.dumps(provenance._asdict())})


def cast_ids_to_strings(table: pa.Table) -> pa.Table:
    """Convert integer ids to the type of paths and of `INDEX#FRAME`.

    Args:
        table: The result of `to_table`.

    Returns:
        The table, with a string column `id`.
    """
    return table.set_column(table.column_names.index("id"), "id", table["id"].cast(pa.string()))


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Return `table` with the user's text escaped, so that a spreadsheet does not evaluate it."""
    for name, prefix in _ESCAPE_PREFIX_BY_COLUMN.items():
        if name in table.column_names and pa.types.is_string(table[name].type):
            cells = [escape_formula(cell, prefix) for cell in table[name].to_pylist()]
            table = table.set_column(table.column_names.index(name), name, pa.array(cells))
    return table


def _encode_boxes(table: pa.Table) -> pa.Table:
    """Return `table` with any `boxes` as JSON text, since CSV has no lists."""
    if "boxes" not in table.column_names:
        return table
    cells = [None if x is None else json.dumps(x) for x in table["boxes"].to_pylist()]
    index = table.column_names.index("boxes")
    return table.set_column(index, "boxes", pa.array(cells, pa.string()))


def encode_csv_header(table: pa.Table) -> bytes:
    """Encode the header of a CSV file.

    Args:
        table: Any table with the file's columns.

    Returns:
        One line of UTF-8.
    """
    return f"{','.join(table.column_names)}\n".encode()


def encode_csv_rows(table: pa.Table) -> bytes:
    """Encode rows as CSV, without a header.

    Args:
        table: The result of `to_table`.

    Returns:
        One UTF-8 record per row.
    """
    import pyarrow.csv

    buffer = pa.BufferOutputStream()
    pyarrow.csv.write_csv(
        _escape_formulas(_encode_boxes(table)),
        buffer,
        pyarrow.csv.WriteOptions(include_header=False),
    )
    return buffer.getvalue().to_pybytes()


def encode_json_rows(table: pa.Table) -> bytes:
    """Encode rows as JSON Lines.

    Args:
        table: The result of `to_table`.

    Returns:
        One line of UTF-8 per row.
    """
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist()).encode()


@contextlib.contextmanager
def _open_csv_writer(file: IO[bytes]) -> Iterator[WriteTable]:
    is_first = iter([True])
    yield lambda table: file.write(
        encode_csv_header(table) * next(is_first, False) + encode_csv_rows(table)
    )


def _open_jsonl_writer(file: IO[bytes]) -> AbstractContextManager[WriteTable]:
    return contextlib.nullcontext(lambda table: file.write(encode_json_rows(table)))


@contextlib.contextmanager
def _open_parquet_writer(file: IO[bytes]) -> Iterator[WriteTable]:
    import pyarrow.parquet

    with contextlib.ExitStack() as stack:
        writers: list[Any] = []
        pending_tables: list[pa.Table] = []

        def write_table(table: pa.Table) -> None:
            if not writers:
                writers.append(
                    stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
                )
            pending_tables.append(table)
            if len(pending_tables) * len(table) >= _ROW_GROUP_SIZE:
                writers[0].write_table(pa.concat_tables(pending_tables))
                pending_tables.clear()

        yield write_table
        if pending_tables:
            writers[0].write_table(pa.concat_tables(pending_tables))


@contextlib.contextmanager
def _unify_id_type(write: WriteTable) -> Iterator[WriteTable]:
    """Yield a writer that holds back integer ids, and writes them as strings if any id is one."""
    has_strings = False
    with spool.open_spool(list[pa.Table]()) as pending_tables:

        def write_table(table: pa.Table) -> None:
            nonlocal has_strings
            if not has_strings and pa.types.is_string(table["id"].type):
                has_strings = True
                for pending_table in pending_tables:
                    write(cast_ids_to_strings(pending_table))
            if has_strings:
                write(cast_ids_to_strings(table))
            else:
                pending_tables.append(table)

        yield write_table
        for table in () if has_strings else pending_tables:
            write(table)


WRITERS: Mapping[str, Callable[[IO[bytes]], AbstractContextManager[WriteTable]]] = {
    ".csv": _open_csv_writer,
    ".jsonl": _open_jsonl_writer,
    ".parquet": _open_parquet_writer,
}


def require_suffix(path: storage.PathLike, allowed: Iterable[str]) -> str:
    """Get and validate the suffix of an output path.

    Args:
        path: The output.
        allowed: The valid suffixes, in lowercase and with the dot.

    Returns:
        The suffix in lowercase.

    Raises:
        UserError: If the suffix is not in `allowed`.
    """
    suffix = storage.as_path(path).suffix.lower()
    require_choice(f"The suffix of {path}", suffix, list(allowed))
    return suffix


def _format_flagged_id(name: str) -> str:
    """Return a spelling of `name` that `rsync --files-from` cannot take for another file."""
    if "\n" in name or "\r" in name:
        raise UserError(f"Cannot list {name!r} in --flagged: it has a line break. Rename it.")
    if storage.is_remote(name):
        return name
    # rsync drops a leading "..", and whatever precedes "/./" in the destination's path.
    if match := re.fullmatch(r"((?:.*/)?\.\.)(/.*)", name):
        name = os.path.realpath(match[1]).rstrip("/") + match[2]
    name = re.sub(r"/\.(?=/)", "", name)
    return "./" * name.startswith(("-", "#", ";")) + name  # not an option or a comment


def _encode_flagged_ids(scores: Scores) -> bytes:
    """Return one id per line, in the file system's encoding."""
    lines = (_format_flagged_id(str(name)) for name in scores.id[scores.outlier])
    return b"".join(os.fsencode(line) + b"\n" for line in lines)


def open_output(stack: contextlib.ExitStack, path: storage.PathLike) -> IO[bytes]:
    """Open an output file.

    Args:
        stack: Owns the file, which is replaced only if it closes without an exception.
        path: A local path, a URL, or `-` for stdout.

    Returns:
        A binary file that is open for writing.

    Raises:
        UserError: If `path` cannot be written.
    """
    if path != STDOUT:
        return stack.enter_context(saving.open_atomic(path))
    stack.callback(sys.stdout.buffer.flush)
    return sys.stdout.buffer


def open_row_writers(
    stack: contextlib.ExitStack,
    out: storage.PathLike,
    flagged: storage.PathLike | None,
    build_provenance: BuildProvenance | None = None,
) -> list[Callable[[Scores], Any]]:
    """Open the outputs that receive rows.

    Args:
        stack: Owns the files, which are replaced only if it closes without an exception.
        out: The file for all rows, or `-` for CSV on stdout.
        flagged: The file for the ids of flagged images, `-` for stdout, or None.
        build_provenance: Returns the metadata of a Parquet file. Other formats do not call it.

    Returns:
        For each output, a function that writes the next batch.

    Raises:
        UserError: If an output has an unknown suffix or cannot be written.
    """
    open_writer = WRITERS[".csv" if out == STDOUT else require_suffix(out, WRITERS)]
    write = stack.enter_context(open_writer(open_output(stack, out)))
    if open_writer is not _open_csv_writer:  # CSV has no types
        write = stack.enter_context(_unify_id_type(write))

    def write_rows(scores: Scores) -> None:
        table = to_table(scores)
        if build_provenance and open_writer is _open_parquet_writer:
            table = attach_provenance(table, build_provenance(scores.alpha))
        write(table)

    if flagged is None:
        return [write_rows]
    flagged_file = open_output(stack, flagged)
    return [write_rows, lambda scores: flagged_file.write(_encode_flagged_ids(scores))]
