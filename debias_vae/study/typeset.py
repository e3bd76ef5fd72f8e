"""Format a table as Markdown, LaTeX or CSV, escaping the text of its cells."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from debias_vae.storage.spreadsheet import escape_formula

Table = Sequence[Sequence[str]]  # the first row is the header


def format_markdown(table: Table) -> str:
    """Format a Markdown pipe table.

    Args:
      table: the header row, then the body.

    Returns:
      The table, with a trailing newline.
    """
    rows = [[re.sub(r"([|<\[])", r"\\\1", cell) for cell in row] for row in table]
    rows.insert(1, ["---"] * len(table[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def format_latex(table: Table) -> str:
    """Format a LaTeX table.

    Args:
      table: the header row, then the body.

    Returns:
      A `tabular` environment, with all columns but the first aligned right.
    """
    commands = {"±": r"$\pm$", "\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}"}
    escapes = str.maketrans(commands | {character: "\\" + character for character in "&%$#_{}"})
    header, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in table)
    begin = r"\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Format CSV in which no string, such as a data set's name, evaluates as a formula.

    Args:
      rows: the header row, then the body. None becomes an empty cell.

    Returns:
      The CSV text.
    """
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()
