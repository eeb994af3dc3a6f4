"""Reads from Arrow IPC metadata how much a stream or file unpacks to. pyarrow tells that only by unpacking it."""

import os
import struct
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import BinaryIO

import pyarrow as pa

# From Arrow's Message.fbs and File.fbs: the positions of fields in their tables.
_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 3
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3

_TRAILER = struct.Struct("<i6s")  # the footer's size, and the file's mark
_BLOCK = struct.Struct("<q16x")  # the position of a message, and its sizes


def list_file_messages(file: BinaryIO) -> Iterator[pa.ipc.Message]:
    """Yield the dictionaries and batches that a valid file's footer lists, which are those that a reader unpacks."""
    end = file.seek(-_TRAILER.size, os.SEEK_END)
    size, _ = _TRAILER.unpack(file.read(_TRAILER.size))
    file.seek(end - size)
    footer = memoryview(file.read(size))
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        if vector := _follow(footer, _follow(footer, 0), field):
            (count,) = struct.unpack_from("<I", footer, vector)
            for (position,) in _BLOCK.iter_unpack(footer[vector + 4 : vector + 4 + _BLOCK.size * count]):
                file.seek(position)
                yield from islice(pa.ipc.MessageReader.open_stream(file), 1)


def list_unpacked_sizes(messages: Iterable[pa.ipc.Message]) -> Iterator[int]:
    """Yield the bytes that each compressed batch or dictionary takes once it is unpacked."""
    for message in messages:
        if message.type not in ("record batch", "dictionary"):
            continue
        metadata = memoryview(message.metadata)
        try:
            batch = _follow(metadata, _follow(metadata, 0), _MESSAGE_HEADER)
            if message.type == "dictionary":
                batch = _follow(metadata, batch, _DICTIONARY_DATA)
            if _follow(metadata, batch, _BATCH_COMPRESSION):
                yield _sum_buffers(metadata, _follow(metadata, batch, _BATCH_BUFFERS), memoryview(message.body))
        except struct.error:
            raise pa.ArrowInvalid("a batch's metadata is damaged") from None


def _sum_buffers(metadata: memoryview, vector: int, body: memoryview) -> int:
    """Add up the buffers' sizes. Each begins with its unpacked size, which is -1 if it is stored as it is."""
    (count,) = struct.unpack_from("<I", metadata, vector)
    buffers = struct.iter_unpack("<qq", metadata[vector + 4 : vector + 4 + 16 * count])
    return sum(max(struct.unpack_from("<q", body, start)[0], size) for start, size in buffers if size)


def _follow(flatbuffer: memoryview, table: int, field: int | None = None) -> int:
    """Return the position that a table's field refers to, or 0 if it is absent. Without a field, that of the root."""
    place = table
    if field is not None:
        layout = table - struct.unpack_from("<i", flatbuffer, table)[0]
        entry = 4 + 2 * field
        (layout_size,) = struct.unpack_from("<H", flatbuffer, layout)
        offset = struct.unpack_from("<H", flatbuffer, layout + entry)[0] if entry < layout_size else 0
        if not offset:
            return 0
        place += offset
    return int(place + struct.unpack_from("<I", flatbuffer, place)[0])
