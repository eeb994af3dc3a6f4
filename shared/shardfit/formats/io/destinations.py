"""Writes files and folders of results to a path or a URI."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.io.locations import fixed_prefix, is_uri, parse_member
from shardfit.formats.io.remote import create_remote, find_remote, remove_remote
from shardfit.formats.io.storage import list_folder
from shardfit.util.files import replacing


def writing(place: str) -> AbstractContextManager[BinaryIO]:
    """Open a file to write, which appears at `place` only once it is whole."""
    return create_remote(place) if is_uri(place) else replacing(Path(place))


class Folder:
    """A folder on this machine, or a prefix in an object store, that results are written to."""

    def __init__(self, place: str) -> None:
        if "\0" in place or parse_member(place) or (is_uri(place) and fixed_prefix(place) != place):
            raise InvalidInputError(f"{quoted(place, 200)} is not a folder or a prefix")
        self.place = place.rstrip("/") if is_uri(place) else str(Path(place).resolve())

    def make(self) -> None:
        """Create the folder. A prefix needs no creating."""
        if not is_uri(self.place):
            try:
                Path(self.place).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InvalidInputError(f"cannot make the folder {quoted(self.place, 200)}: {error.strerror}") from None

    def names(self) -> list[str]:
        """Return the names of all that the folder holds, or none if it does not exist."""
        if is_uri(self.place):
            found = find_remote(self.place).items()  # an empty object may stand for the folder itself
            return [uri.removeprefix(self.locate("")) for uri, status in found if uri != self.place or status.size]
        return list_folder(self.place) if Path(self.place).is_dir() else []

    def locate(self, name: str) -> str:
        return f"{self.place}/{name}"

    def remove(self, names: list[str]) -> None:
        """Delete these files. One that is already gone is no error."""
        if is_uri(self.place):
            remove_remote(map(self.locate, names))
        else:
            for name in names:
                Path(self.locate(name)).unlink(missing_ok=True)
