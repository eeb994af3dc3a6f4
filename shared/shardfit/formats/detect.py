"""Detects a file's format from its name and its first bytes or lines."""

import re
from pathlib import PurePath

from shardfit.errors import InvalidInputError
from shardfit.formats.io.byte_ranges import read_head
from shardfit.formats.io.decompress import open_stream
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.signatures import START_BYTES, binary_format, is_xlsx
from shardfit.messages.datasets import FileOptions, Format

_ENDINGS: dict[Format, tuple[str, ...]] = {
    "csv": (".csv", ".tsv", ".psv"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "libsvm": (".libsvm", ".svm", ".svmlight"),
    "vw": (".vw",),
}
_LINES = 50
_LINE_BYTES = 500

_NUMBER = rb"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
_LIBSVM_ROW = re.compile(
    rb"(?:\s*+%b(?::%b|(?:,\d++)*+))?(?:\s++qid:\S++)?\s++\d++:[-+.\w]++(?:,\d++)?(?:\s++\d++:|\s*+(?:#|$))"
    % (_NUMBER, _NUMBER)
)
_LIBSVM_LABEL = re.compile(rb"\s*+%b(?::%b)?(?:\s++qid:\S++)?\s*+(?:#|$)" % (_NUMBER, _NUMBER))
_TWO_ENTRIES = re.compile(rb"(\d{1,10}):\S++(?:\s++(\d{1,10}):|\s*+$)")
_VW_HEAD = re.compile(rb" *+(?P<numbers>(?:%b ++){0,3})(?P<tag>'[^\s|]*+ *+|[^\s|]*+)\|" % _NUMBER)
_JSON_START = re.compile(rb'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:\{|$))')
_SPACED_CELLS = re.compile(rb"[^|]*+(?:\|(?:\s[^|]*+|$)){2,}+$")


def detect_format(file: SourceFile, options: FileOptions) -> Format:
    """Return a file's format. Content that is not text decides, whatever the file's name and the options say."""
    with file.open() as raw:
        is_workbook = is_xlsx(raw)
    if is_workbook:
        return _unless_contradicted("xlsx", options)
    with open_stream(file) as stream:
        start = stream.read(START_BYTES)
    ending = PurePath(stream.name).suffix.lower()
    if binary := binary_format(start, ending):
        if stream.compression:
            raise InvalidInputError(f"it is {binary} packed as {stream.compression}: unpack it first")
        return _unless_contradicted(binary, options)
    if options.format:
        return options.format
    named = next((format for format, endings in _ENDINGS.items() if ending in endings), None)
    if named in ("jsonl", "vw") or options.separator or options.names or file.header:
        return named or "csv"
    return _detect_text_format(file, options, named)


def _detect_text_format(file: SourceFile, options: FileOptions, named: Format | None) -> Format:
    """Return the format that a text file's first lines show. `named` is the one that its ending suggests."""
    head = read_head(file, options.encoding).after_lines(options.skip_lines or 0)
    lines = [line[:_LINE_BYTES] for line in head.text.splitlines() if line.strip()[:1] not in (b"", b"#")][:_LINES]
    if named == "libsvm" or (not named and _is_libsvm(lines)):
        if lines and all(map(_may_lack_a_label, lines)):
            raise InvalidInputError(
                "its rows may begin with LABEL:WEIGHT, or have no label: give --format libsvm if they have labels, "
                "and otherwise put a 0 before each"
            )
        return "libsvm"
    if lines and _JSON_START.match(lines[0]):
        return "jsonl"
    return "vw" if not named and _is_vw(lines) else "csv"


def _unless_contradicted(format: Format, options: FileOptions) -> Format:
    if options.format not in (None, format):
        raise InvalidInputError(f"it is {format}, not {options.format}: leave out --format")
    return format


def _is_libsvm(lines: list[bytes]) -> bool:
    """Return whether most lines look like LIBSVM. Not all need to, so that the parser can report a faulty one."""
    with_entries = [line for line in lines if not _LIBSVM_LABEL.match(line)]
    return 2 * sum(bool(_LIBSVM_ROW.match(line)) for line in with_entries) > len(with_entries)


def _may_lack_a_label(line: bytes) -> bool:
    """Return whether a line's first token could be INDEX:VALUE just as well as LABEL:WEIGHT."""
    match = _TWO_ENTRIES.match(line)
    return bool(match and (match[2] is None or int(match[1]) < int(match[2])))


def _is_vw(lines: list[bytes]) -> bool:
    """Return whether the lines are Vowpal Wabbit's text, and not a table with bars between its cells.

    Such a table has a header, or no space before its first bar, or a space after every bar.
    """
    heads = [head for line in lines if (head := _VW_HEAD.match(line))]
    if 2 * len(heads) <= len(lines) or not _VW_HEAD.match(lines[0]) or b" " not in lines[0]:
        return False
    typical = [head for head in heads if head["numbers"] or head["tag"][:1] in b"'"]
    return 3 * len(typical) >= len(heads) and not all(map(_SPACED_CELLS.match, lines))
