"""Decides which files and URIs users may register or write: none, unless the server's operator allows them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from shardfit.errors import ForbiddenError, quoted
from shardfit.formats.io.locations import as_path_or_uri, is_uri, stored_at


class Access:
    """The folders and URI prefixes that are allowed. `writes` only chooses the wording of a refusal."""

    def __init__(self, allowed: Sequence[str], writes: bool = False) -> None:
        self._writes = writes
        allowed = [as_path_or_uri(place) for place in allowed]
        self._roots = [Path(os.path.realpath(place)) for place in allowed if not is_uri(place)]
        self._prefixes = [_as_folder(place) for place in allowed if is_uri(place)]

    def permit(self, location: str) -> None:
        """Refuse a location that is not allowed, whether or not it exists. A member counts as its archive."""
        place = stored_at(location)
        if not (self._allows_uri(place) if is_uri(place) else self._allows_path(place)):
            verb = "write to" if self._writes else "read"
            advice = "download the result" if self._writes else "upload the file"
            flag = "--allow-write" if self._writes else "--allow"
            raise ForbiddenError(
                f"the server may not {verb} {quoted(location, 200)}: {advice}, or start datasplit with "
                f"{flag} and a folder or a URI that holds it"
            )

    def _allows_path(self, path: str) -> bool:
        return any(map(Path(os.path.realpath(path)).is_relative_to, self._roots))

    def _allows_uri(self, uri: str) -> bool:
        # fsspec reads any other `::` as a chain of file systems, and servers read `..` as the folder above.
        escapes = "::" in uri or ".." in re.split(r"[/\\?#]", unquote(uri))
        return not escapes and _as_folder(uri).startswith(tuple(self._prefixes))


def _as_folder(uri: str) -> str:
    """Return a URI with a final slash, so that s3://sales does not allow s3://sales-secret."""
    return uri.removesuffix("/") + "/"
