"""Text files that list one image a line, as editors, spreadsheets, Windows and `find` save them."""

import collections
import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterator

from debias_vae import storage
from debias_vae.data.batch import Source
from debias_vae.data.sources import files
from debias_vae.errors import UserError

PADDING = " \t\xa0\ufeff\x1a"


def read_text(path: str) -> str:
    """Read a text file of paths, independently of the locale.

    Args:
      path: The path of a UTF-8 file, or of one with a byte-order mark.

    Returns:
      Its text, with names represented as the file system encoding represents them.

    Raises:
      UserError: If the file cannot be decoded.
    """
    data = storage.as_path(path).read_bytes()
    try:
        # JSON's detection rule applies: UTF-8, unless a byte-order mark says otherwise.
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeError as error:
        raise UserError(f"{path} is not readable text. Save the list as UTF-8.") from error
    names = text.encode(errors="surrogateescape")
    return names.decode(sys.getfilesystemencoding(), "surrogateescape")


def _generate_path_candidates(line: str) -> Iterator[str]:
    """Yield `line` verbatim, then without padding and quotes, then with forward slashes."""
    yield line
    cell = line.strip(PADDING).rstrip(",;" + PADDING)
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        cell = cell[1:-1].replace('""', '"')
    yield cell
    yield os.path.expanduser(cell.replace("\\", "/"))


def _locate_file(candidate: str, directory: str, location: str) -> str | None:
    """Return the existing path of `candidate`, relative to `directory` or the current one."""
    if storage.is_remote(candidate):
        return candidate
    relative_to_list = storage.join_path(directory, candidate)
    if storage.is_remote(relative_to_list):
        return relative_to_list
    existing_paths = [
        path for path in dict.fromkeys((candidate, relative_to_list)) if os.path.exists(path)
    ]
    if (
        len(existing_paths) == 2
        and os.path.isfile(relative_to_list)
        and not os.path.samefile(*existing_paths)
    ):
        raise UserError(f"{location} could mean {' or '.join(existing_paths)}. Use absolute paths.")
    return existing_paths[0] if existing_paths else None


def resolve_path(line: str, directory: str, location: str) -> str:
    """Resolve a line of a path list or a cell of a table.

    Args:
      line: The text of the line or cell.
      directory: The directory of the list.
      location: The description of the line in an error message.

    Returns:
      The path of the file, or the unquoted text if no such file exists.

    Raises:
      UserError: If a relative path refers to two different files.
    """
    written, cell, normalized = _generate_path_candidates(line)
    candidates = [normalized]
    if not storage.is_remote(directory + normalized):
        # macOS decomposes accents, so a list and its files may differ in Unicode form.
        forms = (unicodedata.normalize(form, normalized) for form in ("NFC", "NFD"))
        candidates = [*dict.fromkeys((written, cell, normalized, *forms))]
    paths = (_locate_file(candidate, directory, location) for candidate in candidates)
    return next(filter(None, paths), cell)


def open_path_list(path: str) -> Source:
    """Open a text file that lists one path a line.

    Args:
      path: The path of the list.

    Returns:
      A source of the listed files, in order. A missing or unsupported file gets an error row.
    """
    directory = os.path.dirname(path)
    paths: list[str] = []
    skipped_counts: collections.Counter[str] = collections.Counter()
    for line_number, line in enumerate(re.split("\r\n|[\r\n\0]", read_text(path)), 1):
        if not line.strip(",;" + PADDING):
            continue
        resolved = resolve_path(line, directory, f"Line {line_number} of {path}")
        is_comment = resolved.startswith("#") or (not paths and not re.search(r"[./]", resolved))
        if os.path.isdir(resolved):
            skipped_counts["directory"] += 1
        elif is_comment and not os.path.exists(resolved):
            skipped_counts["header or comment"] += 1
        else:
            paths.append(resolved)
    return files.from_paths(path, paths, skipped_counts)
