"""Hold a sequence of objects in a temporary file, so that memory use stays bounded."""

import contextlib
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

_MAX_BYTES_IN_MEMORY = 1 << 25


class Spool[Item]:
    """An append-only sequence that can be iterated any number of times."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._offsets = file, list[int]()

    def append(self, item: Item) -> None:
        """Add an item at the end.

        Args:
          item: any picklable object.
        """
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Item]:
        for offset in self._offsets.copy():
            self._file.seek(offset)
            yield pickle.load(self._file)


@contextlib.contextmanager
def open_spool[Item](items: Iterable[Item] = ()) -> Iterator[Spool[Item]]:
    """Open a spool, whose file is deleted when the block ends.

    Args:
      items: its first items.

    Yields:
      The spool.
    """
    with tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY) as file:
        spool = Spool[Item](file)
        for item in items:
            spool.append(item)
        yield spool
