"""Cuts text into parts that hold whole records, so that they can be parsed in parallel.

Part k holds the records that end within bytes k * part_bytes up to (k + 1) * part_bytes. The cuts are found in
order, since only the bytes before a line end tell whether it is inside quotes.
"""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from shardfit.errors import InvalidInputError, TooLargeError
from shardfit.formats.io.decompress import open_stream
from shardfit.formats.io.sources import SourceFile

PART_BYTES = 4 << 20
MAX_RECORD_BYTES = 8 << 20
_HEAD_BYTES = 1 << 18
_HEAD_LINES = 20

RecordsEnd = Callable[[bytes], int]  # returns the length of the whole records that some text begins with


@dataclass(frozen=True)
class TextPart:
    """Some whole records of a file, as UTF-8."""

    offset: int  # in the unpacked UTF-8 text
    text: bytes

    def after_lines(self, count: int) -> "TextPart":
        """Return the part without its first `count` lines."""
        skipped = sum(map(len, self.text.splitlines(keepends=True)[:count])) if count else 0
        return TextPart(self.offset + skipped, self.text[skipped:])


class LineError(InvalidInputError):
    """A fault on a line of the part that begins at `offset`.

    `line` counts from 1 within that part. The lines of earlier parts are counted only once there is a fault to report.
    """

    def __init__(self, offset: int, line: int, detail: str) -> None:
        super().__init__(detail)
        self.offset = offset
        self.line = line

    def line_in(self, file: SourceFile, encoding: str) -> int:
        """Return the line's number in the whole file, by counting the line ends before its part."""
        line = self.line
        unread = self.offset
        previous = b""
        with open_stream(file, encoding) as stream:
            while unread and (text := stream.read(min(unread, PART_BYTES))):
                line += count_line_ends(text)
                if previous.endswith(b"\r") and text.startswith(b"\n"):  # one CRLF, cut between two reads
                    line -= 1
                unread -= len(text)
                previous = text
        return line


class RecordTooLongError(LineError):
    status = TooLargeError.status
    code = TooLargeError.code

    def __init__(self, offset: int) -> None:
        detail = f"a record is over {MAX_RECORD_BYTES >> 20} MiB long, or a quote is never closed"
        super().__init__(offset, 1, detail)


def count_line_ends(text: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))  # ten times as quick as `count`
    return feeds + text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else feeds


def lines_end(text: bytes) -> int:
    """Return the length of the whole lines that `text` begins with."""
    # A final CR may be half of a CRLF.
    after_newline = text.rfind(b"\n") + 1
    return max(after_newline, text.rfind(b"\r", after_newline, len(text) - 1) + 1)


def read_head(file: SourceFile, encoding: str) -> TextPart:
    """Return whole lines from the top of a file, after any byte-order mark.

    Wide lines make it read on, so that there are enough of them to detect the layout from.
    """
    with open_stream(file, encoding) as stream:
        head = stream.read(_HEAD_BYTES)
        while following := stream.read(len(head) or 1):
            if len(head) > MAX_RECORD_BYTES or len(head.splitlines()) > _HEAD_LINES:
                head = head[: lines_end(head)]
                if not head:
                    raise RecordTooLongError(0)
                break
            head += following
    text = head.removeprefix(codecs.BOM_UTF8)
    return TextPart(len(head) - len(text), text)


def cut_parts(
    read: Callable[[int], bytes], records_end: RecordsEnd, offset: int = 0, part_bytes: int | None = None
) -> Iterator[TextPart]:
    """Yield the text that `read` gives, in parts that end where records do. A record must begin at `offset`."""
    part_bytes = part_bytes or PART_BYTES
    text = read(part_bytes)
    while following := read(part_bytes):
        _check_first_record(text, records_end, offset)
        if end := records_end(text):
            yield TextPart(offset, text[:end])
            offset += end
        text = text[end:] + following
    _check_first_record(text, records_end, offset)
    yield TextPart(offset, text)


def join_parts(parts: Iterator[TextPart], count: int) -> Iterator[TextPart]:
    """Yield the same text, with `count` parts joined into each."""
    while some := list(islice(parts, count)):
        yield TextPart(some[0].offset, b"".join(part.text for part in some))


def _check_first_record(text: bytes, records_end: RecordsEnd, offset: int) -> None:
    """Refuse a record that is too long. Only the first can be, as the rest were read at once."""
    if len(text) > MAX_RECORD_BYTES + 2 and not records_end(text[: MAX_RECORD_BYTES + 2]):  # with a CRLF
        raise RecordTooLongError(offset)


def decode_part(part: TextPart) -> str:
    """Return a part's text, or raise a LineError for the first line that is not UTF-8."""
    try:
        return part.text.decode()
    except UnicodeDecodeError as error:
        line = 1 + count_line_ends(part.text[: error.start])
        detail = "the text is not UTF-8: give its encoding, such as --encoding cp1252 or --encoding utf-16"
        raise LineError(part.offset, line, detail) from None
