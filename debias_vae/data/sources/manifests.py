"""CSV and TSV tables of images, as spreadsheets save them, and the choice of the image column."""

import csv
import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from debias_vae.data.batch import Source
from debias_vae.data.decoding.formats import has_image_suffix
from debias_vae.data.sources import files, path_lists
from debias_vae.errors import UserError

_DELIMITERS = ",;\t|"
_SAMPLE_ROW_COUNT = 200  # rows from which the delimiter and the header are inferred
_SAMPLE_CHARACTER_COUNT = 1 << 16
_IMAGE_COLUMN_NAMES = (
    "image",
    "img",
    "path",
    "file",
    "filename",
    "file_name",
    "filepath",
    "image_path",
)
# A name with any suffix, except for a header in R's style, such as "file.name".
_FILE_NAME = re.compile(r"\.(?!(name|path|file|id|ur[il])$)(?=\d*[a-z])\w{1,5}$")

Row = Sequence[str]


def _normalize_cell(cell: str) -> str:
    return cell.strip(path_lists.PADDING + '"').casefold()


def find_column_index(path: str, names: Row, name: str) -> int:
    """Find a table's column by name, ignoring case and padding.

    Args:
      path: The path of the table.
      names: The names of its columns.
      name: The name to find.

    Returns:
      The index of the column.

    Raises:
      UserError: Unless exactly one column has that name.
    """
    matches = [
        index for index, cell in enumerate(names) if _normalize_cell(cell) == _normalize_cell(name)
    ]
    if len(matches) != 1:
        listing = ", ".join(filter(None, names)) or "not named"
        raise UserError(f"{path} has no single column {name!r}. Its columns are {listing}.")
    return matches[0]


def select_image_column(path: str, names: Row, candidates: Sequence[int], name: str | None) -> int:
    """Select a table's image column.

    Args:
      path: The path of the table.
      names: The names of its columns.
      candidates: The indices of the columns whose cells look like images.
      name: The name that the user gave, if any.

    Returns:
      The index of the named column, else of the only candidate, else of the one with a usual name.

    Raises:
      UserError: If that does not select exactly one column.
    """
    if name:
        return find_column_index(path, names, name)
    candidates = candidates or [
        index for index, cell in enumerate(names) if _normalize_cell(cell) in _IMAGE_COLUMN_NAMES
    ]
    if len(candidates) == 1:
        return candidates[0]
    listing = ", ".join(filter(None, [names[i] for i in candidates] or names))
    problem = "several columns" if candidates else "no column"
    remedy = f"Write {path}:COLUMN with one of {listing}" if listing else "Give it a header row"
    raise UserError(f"{path} has {problem} that could hold the images. {remedy}.")


def find_image_columns(rows: Sequence[Row]) -> list[int]:
    """Find the columns that hold paths of images.

    Args:
      rows: A sample of a table's rows.

    Returns:
      The indices of the columns that name an image in most of the rows that name any.
    """
    image_masks = [[has_image_suffix(_normalize_cell(cell)) for cell in row] for row in rows]
    counts = [sum(column) for column in itertools.zip_longest(*image_masks, fillvalue=False)]
    return [index for index, count in enumerate(counts) if count > sum(map(any, image_masks)) / 2]


def _build_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[Row]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _has_open_quote(lines: Sequence[str], delimiter: str, row: Row) -> bool:
    """Return whether a record of several lines is malformed, or has other rows inside a cell."""
    try:
        next(_build_reader(lines, delimiter, strict=True))
    except csv.Error:
        return True
    # Two unescaped quotes pair up. The lines between them then have the shape of the first line.
    first, *others = (line.rstrip("\r\n").split(delimiter) for line in lines)
    inner_columns = [find_image_columns([cells]) for cells in others if len(cells) >= len(row)]
    if columns := find_image_columns([first]):
        return columns in inner_columns
    return any(inner_columns) and not find_image_columns([row])  # a header or an unsupported file


def _parse_rows(path: str, text: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not empty. Raise where a quote would swallow the rows after it."""
    record_lines: list[str] = []
    line_number = 1

    def iterate_lines() -> Iterator[str]:
        for line in io.StringIO(text, newline=""):
            record_lines.append(line)
            yield line

    try:
        for row in _build_reader(iterate_lines(), delimiter):
            if len(record_lines) > 1 and _has_open_quote(record_lines, delimiter, row):
                raise csv.Error("a quote is not closed")
            line_number += len(record_lines)
            record_lines.clear()
            if any(map(_normalize_cell, row)):
                yield row
    except csv.Error as error:
        raise UserError(
            f"Cannot parse line {line_number} of {path}: {error}. "
            "Check its quotes, or save the table again as CSV."
        ) from error


def _score_rows(rows: Iterable[Row]) -> tuple[int, int]:
    """Return how many cells name an image, and how many rows have the usual width."""
    sample = [row for row in rows if any(map(_normalize_cell, row))][:_SAMPLE_ROW_COUNT]
    image_count = sum(has_image_suffix(_normalize_cell(cell)) for row in sample for cell in row)
    widths = [len(row) for row in sample if len(row) > 1]
    modal_count = max(map(widths.count, set(widths)), default=0)
    return image_count, modal_count * (modal_count > len(sample) / 2)


def _infer_delimiter(text: str) -> str:
    lines = io.StringIO(text[:_SAMPLE_CHARACTER_COUNT], newline="").readlines()

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        # Parsing each line on its own limits the effect of an unclosed quote.
        by_line = (row for line in lines for row in _build_reader([line.rstrip()], delimiter))
        return max(_score_rows(_build_reader(lines, delimiter)), _score_rows(by_line))

    return max(_DELIMITERS, key=score_delimiter)


def _is_data_row(path: str, rows: Sequence[Row], column_index: int) -> bool:
    """Return whether the last of `rows`, which names no supported image, is still no header."""
    cell = "".join(rows[-1][column_index : column_index + 1]).strip(path_lists.PADDING)
    resolved = path_lists.resolve_path(cell, os.path.dirname(path), path)
    if _FILE_NAME.search(cell.lower()) or os.path.isfile(resolved):
        return True
    filled_counts = [sum(map(bool, row)) for row in rows[-2:]]
    has_header_above = len(rows) > 1 and filled_counts[0] >= filled_counts[1]
    return has_header_above and re.search(r"^$|[/\\]|\d{3}", cell) is not None


def _find_header_index(path: str, sample: Sequence[Row], column: str | None) -> int:
    """Return the index of the header row, which may follow titles, or -1 if there is none."""
    expected_names = {_normalize_cell(column)} if column else set(_IMAGE_COLUMN_NAMES)
    first_image = next((i for i, row in enumerate(sample) if find_image_columns([row])), None)
    matches = [
        index
        for index, row in enumerate(sample[:first_image])
        if expected_names.intersection(map(_normalize_cell, row))
    ]
    if first_image is None:
        return min(matches, default=0)
    first_data, column_index = first_image, find_image_columns([sample[first_image]])[0]
    while first_data and _is_data_row(path, sample[:first_data], column_index):
        first_data -= 1
    default = min(matches) if column and matches else first_data - 1
    return max((index for index in matches if index < first_data), default=default)


def open_path_column(
    path: str, cells: Sequence[str | None], read_column: Callable[[str], Sequence[object]]
) -> Source:
    """Build a source from a table's column of paths.

    Args:
      path: The path of the table.
      cells: The cells of the column. Empty ones are skipped and counted.
      read_column: Reads all cells of another column, by name.

    Returns:
      A source of the listed files, in order. A missing file gets an error row.
    """
    rows = [row for row, cell in enumerate(cells) if cell and _normalize_cell(cell)]
    directory = os.path.dirname(path)
    paths = [path_lists.resolve_path(str(cells[row]), directory, path) for row in rows]
    # A footer, such as a row of totals, is recognized only where the paths look different.
    has_footer = bool(rows) and re.search(r"[./]", str(cells[rows[0]]))
    while has_footer and not re.search(r"[./]", paths[-1]) and not os.path.exists(paths[-1]):
        del paths[-1], rows[-1]

    def read_cells(name: str) -> list[str]:
        values = read_column(name)
        return ["" if values[row] is None else str(values[row]).strip() for row in rows]

    empty_count = len(cells) - len(rows)
    skipped_counts = {"row without a file": empty_count} if empty_count else {}
    return files.from_paths(path, paths, skipped_counts)._replace(column=read_cells)


def open_csv(path: str, column: str | None = None) -> Source:
    """Open a CSV or TSV table of paths.

    Args:
      path: The path of the table.
      column: The name of the image column, or None to infer it.

    Returns:
      A source of the listed files, in order. A missing file gets an error row.

    Raises:
      UserError: If the table is malformed or its image column is ambiguous.
    """
    text = path_lists.read_text(path)
    delimiter = _infer_delimiter(text)
    sample = list(itertools.islice(_parse_rows(path, text, delimiter), _SAMPLE_ROW_COUNT))
    header_index = _find_header_index(path, sample, column)
    header = sample[header_index] if sample and header_index >= 0 else []
    names = [*header, *[""] * (max(map(len, sample), default=0) - len(header))]

    def read_cells(index: int) -> list[str]:
        rows = itertools.islice(_parse_rows(path, text, delimiter), header_index + 1, None)
        return [row[index] if index < len(row) else "" for row in rows]

    candidates = find_image_columns(sample[header_index + 1 :])
    source = open_path_column(
        path,
        read_cells(select_image_column(path, names, candidates, column)),
        lambda name: read_cells(find_column_index(path, names, name)),
    )
    titles = {"row above the header": header_index} if header_index > 0 else {}
    return source._replace(skipped_counts={**source.skipped_counts, **titles})
