"""Keep a spreadsheet from evaluating users' text as a formula."""

_FORMULA_PREFIXES = tuple("=+-@\t\r\n ")


def escape_formula(cell: str, prefix: str = "'") -> str:
    """Escape a cell that a spreadsheet could evaluate.

    Args:
      cell: the text.
      prefix: what makes it plain text.

    Returns:
      `cell`, with `prefix` in front if necessary.
    """
    return prefix + cell if cell.startswith(_FORMULA_PREFIXES) else cell
