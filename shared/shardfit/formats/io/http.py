"""Streams files behind `http://` and `https://`, and resumes them after a transient failure.

fsspec's HTTP file system needs aiohttp, and cannot seek on a server that has no ranges.
"""

import io
import shutil
import ssl
from collections.abc import Callable, Iterator
from functools import cache
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar

import httpx

from shardfit.formats.io.locations import FileStatus, cannot_read
from shardfit.transport.retry import retry

RETRY_SECONDS = 8.0  # for which a request is repeated after it first fails

_TIMEOUT_SECONDS = 60
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)

T = TypeVar("T")


class _TransientError(Exception):
    """Another attempt may succeed."""


_RETRIED_ERRORS = (_TransientError, httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError)


class HttpFile(io.RawIOBase):
    """A file on a web server, read through one open response.

    A seek asks the server for a range. If the server has no ranges, a seek downloads the file to a temporary one.
    """

    def __init__(self, url: str, size: int | None = None) -> None:
        """`size` is the length that the file is known to have, in case the server does not say."""
        self._url = url
        self._position = 0
        self._response: httpx.Response | None = None
        self._pieces: Iterator[bytes] = iter(())
        self._unread = memoryview(b"")
        self._copy: IO[bytes] | None = None
        self._client = httpx.Client(follow_redirects=True, timeout=_TIMEOUT_SECONDS, verify=_tls_context())
        try:
            response = self._retry(self._request)
        except BaseException:
            self.close()
            raise
        self.status = _status_of(response)
        self._size = size if self.status.size is None else self.status.size
        self._has_ranges = response.status_code == 206

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._copy.tell() if self._copy else self._position

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer unless the file ends first, and return the number of bytes."""
        target = memoryview(buffer).cast("B")
        if self._copy:
            content = self._copy.read(len(target))
            target[: len(content)] = content
            return len(content)
        filled = 0
        while filled < len(target):
            self._unread = self._unread or memoryview(self._retry(self._receive))
            count = min(len(self._unread), len(target) - filled)
            if not count:
                break
            target[filled : filled + count] = self._unread[:count]
            self._unread = self._unread[count:]
            self._position += count
            filled += count
        return filled

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            return self.seek(self.tell() + offset)
        if (offset, whence) == (self.tell(), io.SEEK_SET):
            return offset
        if not self._copy:
            self._disconnect()
            if self._has_ranges and self._size is not None:
                position = offset + self._size if whence == io.SEEK_END else offset
                if position < 0:
                    raise OSError("the file is too short")
                self._position = position
                return position
            self._copy = self._download()
        return self._copy.seek(offset, whence)

    def close(self) -> None:
        self._disconnect()
        self._client.close()
        if self._copy:
            self._copy.close()
        super().close()

    def _download(self) -> IO[bytes]:
        copy = TemporaryFile()  # noqa: SIM115 (it is closed with this file)
        self._position = 0
        shutil.copyfileobj(self, copy)
        return copy

    def _disconnect(self) -> None:
        if self._response:
            self._response.close()
        self._response = None
        self._unread = memoryview(b"")

    def _request(self) -> httpx.Response:
        """Ask for the bytes from the current position on, and return the response before its body is read."""
        headers = {"Accept-Encoding": "identity", "Range": f"bytes={self._position}-"}
        self._response = self._client.send(self._client.build_request("GET", self._url, headers=headers), stream=True)
        status = self._response.status_code
        answer = f"the server answers {status} {self._response.reason_phrase}"
        if status in _TRANSIENT_STATUSES:
            raise _TransientError(answer)
        if status == 416 and not self._position:  # only an empty file has no first byte
            raise cannot_read(self._url, "it is empty")
        if status not in (200, 206):
            raise cannot_read(self._url, answer)
        self._pieces = _without_first(self._position if status == 200 else 0, self._response.iter_raw())
        return self._response

    def _receive(self) -> bytes:
        """Return the next bytes, or none at the end of the file."""
        if self._size is not None and self._position >= self._size:
            return b""
        if not self._response and _status_of(self._request()) != self.status:
            raise cannot_read(self._url, "it changed while it was being read")
        piece = next(self._pieces, b"")
        if not piece and self._size is not None:
            raise _TransientError(f"the connection ends after {self._position:,} of {self._size:,} bytes")
        return piece

    def _retry(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` on a new connection while it fails transiently. Raise any lasting failure as ours."""
        try:
            return retry(attempt, RETRY_SECONDS, errors=_RETRIED_ERRORS, on_retry=lambda error: self._disconnect())
        except (_TransientError, httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            self._disconnect()
            raise cannot_read(self._url, str(error) or type(error).__name__) from None


@cache
def _tls_context() -> ssl.SSLContext:
    """Load the certificates once, since that takes longer than a request."""
    return httpx.create_ssl_context()


def _status_of(response: httpx.Response) -> FileStatus:
    headers = response.headers
    is_range = response.status_code == 206
    size = headers.get("Content-Range", "").rpartition("/")[2] if is_range else headers.get("Content-Length", "")
    return FileStatus(int(size) if size.isdecimal() else None, headers.get("ETag") or headers.get("Last-Modified", ""))


def _without_first(count: int, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the pieces without their first `count` bytes, for a server that sends the whole file again."""
    for piece in pieces:
        if len(piece) > count:
            yield piece[count:]
        count = max(0, count - len(piece))
