"""What lets a state folder's records be deleted while its disk is full, although SQLite must write to delete."""

import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from shardfit.errors import as_user_error
from shardfit.util.files import sync_name

RESERVE_BYTES = 8 << 20

Deletion = tuple[str, str | None]  # a collection, and an id or None for all


class Reserve:
    """A file that only holds some of the disk back."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "reserve"
        self._is_held = self._path.exists()

    def hold(self) -> None:
        """Make the file if it is lacking and there is room."""
        if not self._is_held and shutil.disk_usage(self._path.parent).free >= 2 * RESERVE_BYTES:
            try:
                self._path.write_bytes(bytes(RESERVE_BYTES))
                self._is_held = True
            except OSError:
                self.give_up()

    def give_up(self) -> None:
        self._path.unlink(missing_ok=True)
        self._is_held = False


class PendingDeletions:
    """Deletions that SQLite had no room for. Each is noted in the name of an empty file, which takes no block."""

    _PREFIX = "deleted+"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths: dict[Deletion, Path] = {}
        for path in folder.glob(f"{self._PREFIX}*"):
            collection, *key = map(unquote, path.name.removeprefix(self._PREFIX).split("+"))
            self._paths[collection, key[0] if key else None] = path

    def all(self) -> list[Deletion]:
        return list(self._paths)

    def covers(self, collection: str, key: str) -> bool:
        return (collection, key) in self._paths or (collection, None) in self._paths

    def add(self, deletion: Deletion) -> None:
        parts = (quote(part, safe="") for part in deletion if part is not None)
        path = self._folder / (self._PREFIX + "+".join(parts))
        try:
            path.touch()
        except OSError as error:
            raise as_user_error(error) or error from None
        with suppress(OSError):
            sync_name(path)
        self._paths[deletion] = path

    def remove(self, deletion: Deletion) -> None:
        path = self._paths.pop(deletion)
        path.unlink(missing_ok=True)
        with suppress(OSError):
            sync_name(path)
