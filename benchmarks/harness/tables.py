"""The result of a section, and its Markdown form."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks.harness.options import Options
from debias_vae import UserError
from debias_vae.errors import summarize_error

type Row = Sequence[object]
type Rows = Iterator[Row]

COMPARISON_HEADER = ("Operation", "debias_vae", "Reference", "Speedup")


class Table(NamedTuple):
    """Measured results. If `rows` is a generator, each row is printed as soon as it is measured."""

    header: Sequence[str]
    rows: Iterable[Row]
    digits: int = 1  # decimal places of the cells that are floats


type Section = Callable[[Options], Table]


def make_timing_section(generate_rows: Callable[[Options], Rows]) -> Section:
    """Make a section with two columns.

    Args:
      generate_rows: Yields the name of each operation with its formatted measurement.

    Returns:
      The section.
    """
    return lambda options: Table(["Operation", "Measured"], generate_rows(options))


def compare_durations(label: str, duration: float, reference_duration: float, unit: str) -> Row:
    """Format two durations as a row of `COMPARISON_HEADER`.

    Args:
      label: The operation.
      duration: This package's time.
      reference_duration: The reference's time.
      unit: The unit of both.

    Returns:
      The row.
    """
    cells = (f"{float(f'{x:.3g}'):g} {unit}" for x in (duration, reference_duration))
    return [label, *cells, f"{reference_duration / duration:.2f}×"]


def isolate_failures(measurements: Mapping[str, Callable[[], Iterable[Row]]]) -> Rows:
    """Run every measurement, also after one of them has raised an exception.

    Args:
      measurements: Functions that return rows, by label.

    Yields:
      Their rows, and for each failure a row with its label and its cause.

    Raises:
      UserError: After the last row, if a measurement failed.
    """
    failed_labels = []
    for label, measure in measurements.items():
        try:
            yield from measure()
        except Exception as error:
            traceback.print_exc()
            failed_labels.append(label)
            yield [label, f"Failed with {type(error).__name__}: {summarize_error(error)}"]
    if failed_labels:
        raise UserError(f"These measurements failed: {'; '.join(failed_labels)}.")


def format_table(table: Table) -> Iterator[str]:
    """Format a table as Markdown.

    Args:
      table: The results.

    Yields:
      The lines, each as soon as its row is measured.
    """

    def format_row(row: Row) -> str:
        cells = (f"{cell:.{table.digits}f}" if isinstance(cell, float) else cell for cell in row)
        return f"| {' | '.join(map(str, cells))} |"

    yield format_row(table.header)
    yield format_row(["---"] * len(table.header))
    yield from map(format_row, table.rows)
