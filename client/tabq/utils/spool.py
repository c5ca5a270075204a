"""An append-only list in a temporary file."""

import pickle
import tempfile
from collections.abc import Iterator


class Spool[T]:
    """Append every item first, and then iterate any number of times, with one iterator at a time."""

    def __init__(self) -> None:
        self._file, self._count = tempfile.TemporaryFile(), 0  # noqa: SIM115

    def append(self, item: T) -> None:
        """Write `item` to the file."""
        pickle.dump(item, self._file)
        self._count += 1

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def close(self) -> None:
        """Delete the file."""
        self._file.close()
