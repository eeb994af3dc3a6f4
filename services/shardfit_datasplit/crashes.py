"""Gives up on files that kill datasplit while it reads them."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from shardfit.errors import TooLargeError

_MAX_CRASHES = 2


class ReadAttempts:
    """Counts the attempts to read some files that never ended, in the size of a file that an attempt's end deletes."""

    def __init__(self, folder: Path, keys: Sequence[str]) -> None:
        """`keys` are the files' keys in the cache."""
        self._path = folder / f"reading-{hashlib.sha256(''.join(keys).encode()).hexdigest()[:32]}"

    def count_crashes(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    @contextmanager
    def attempting(self) -> Iterator[None]:
        """Count the block as a crash unless it ends. After too many, raise an error in its place, and start afresh."""
        try:
            if self.count_crashes() >= _MAX_CRASHES:
                raise TooLargeError(
                    f"datasplit died {_MAX_CRASHES} times while it read these files: they may need more memory than "
                    "it has. Write them in smaller row groups or batches, or give datasplit more memory."
                )
            with self._path.open("ab") as marks:
                marks.write(b"x")
            yield
        finally:
            self._path.unlink(missing_ok=True)
