"""Cuts files of the formats that have one record a line into parts."""

from collections.abc import Callable, Iterator
from functools import partial

from shardfit.formats.chunks import Chunk, Part, ReadSettings
from shardfit.formats.io.byte_ranges import TextPart, cut_parts, lines_end, read_head
from shardfit.formats.io.decompress import open_stream
from shardfit.formats.io.sources import SourceFile
from shardfit.messages.datasets import Format, Reading

LineParser = Callable[[TextPart], Chunk]


def read_lines(
    file: SourceFile, settings: ReadSettings, format: Format, parser_for: Callable[[TextPart], LineParser]
) -> Iterator[Part]:
    """Yield a file's parts. `parser_for` is given the top of the file, and returns the parser for every part."""
    options = settings.options
    head = read_head(file, options.encoding).after_lines(options.skip_lines or 0)
    parse = parser_for(head)
    with open_stream(file, options.encoding) as stream:
        reading = Reading(format=format, compression=stream.compression, encoding=options.encoding)
        stream.read(head.offset)
        for part in cut_parts(stream.read, lines_end, head.offset):
            yield Part(partial(parse, part), reading, stream.consumed())
