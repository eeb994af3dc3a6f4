"""Recognises binary formats by a file's first bytes: those that can be read, and those that are refused by name."""

import re
import zipfile
from typing import BinaryIO

from shardfit.errors import InvalidInputError
from shardfit.formats.io.decompress import compression_of
from shardfit.messages.datasets import Format

START_BYTES = 512

_NOT_TEXT = rb".*[\0\x02-\x08]"  # Hive separates cells with \x01
_READ: dict[Format, bytes] = {"parquet": rb"PAR1\x15", "arrow": rb"ARROW1\0\0|\xff{4}", "orc": rb"ORC" + _NOT_TEXT}
_CONVERT = "convert it to Parquet or CSV"
_UNPACK = "unpack it first"
_REFUSED = {
    rb"PARE" + _NOT_TEXT: "encrypted Parquet: decrypt it first",
    rb"Obj\x01": f"Avro: {_CONVERT}",
    rb"FEA1.*\0": "Feather version 1: write it as version 2",
    rb"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password: save it as .xlsx without a password",
    rb"SQLite format 3\0": f"an SQLite database: {_CONVERT}",
    rb".{8}DUCK.{0,8}\0": f"a DuckDB database: {_CONVERT}",
    rb"\x89HDF": f"HDF5: {_CONVERT}",
    rb"\x93NUMPY": f"a NumPy array: {_CONVERT}",
    rb"\x80[\x04\x05]\x95": f"a Python pickle: {_CONVERT}",
    rb"SEQ\x06": f"a Hadoop SequenceFile: {_CONVERT}",
    rb"%PDF-\d": "a PDF document",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[\s>])": "a web page: name the data file itself",
    rb".{257}ustar(\0| {2}\0)": "a tar archive: name its files with tar://NAME::ARCHIVE, where NAME may be a glob",
    rb"7z\xbc\xaf": f"a 7z archive: {_UNPACK}",
    rb"Rar!\x1a\x07": f"a RAR archive: {_UNPACK}",
    rb"\x89LZO": f"packed as LZO: {_UNPACK}",
    rb"\xff\x06\0\0sNaPpY": f"packed as Snappy: {_UNPACK}",
    rb"\x02\x21L\x18": f"packed in LZ4's legacy format: {_UNPACK}",
    rb"LZIP\x01": f"packed as lzip: {_UNPACK}",
    rb"\x1f\x9d": f"packed as .Z: {_UNPACK}",
}
# These have no signature. Hadoop's .lz4 is not LZ4's own format.
_PACKED_ENDINGS = (".br", ".deflate", ".lz4", ".lzma", ".snappy", ".zz")


def binary_format(start: bytes, ending: str) -> Format | None:
    """Return the format that a file's first bytes show, or None for text. Refuse a format that is not read."""
    for format, signature in _READ.items():
        if re.match(signature, start, re.DOTALL):
            return format
    is_binary = re.match(_NOT_TEXT, start, re.DOTALL)
    # A Parquet file may begin with other bytes than a page's header.
    if start.startswith(b"PAR1") and (ending == ".parquet" or is_binary):
        return "parquet"
    for signature, description in _REFUSED.items():
        if re.match(signature, start, re.DOTALL):
            raise InvalidInputError(f"it is {description}")
    if inner := compression_of(start):
        raise InvalidInputError(f"it holds a further {inner} file: {_UNPACK}")
    if is_binary and ending in _PACKED_ENDINGS:
        raise InvalidInputError(f"it is packed in a {ending} format that cannot be read: {_UNPACK}")
    return None


def is_xlsx(file: BinaryIO) -> bool:
    """Return whether a file is an Excel workbook. Refuse the other documents that are zips."""
    if compression_of(file.read(4)) != "zip":
        return False
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
    if "xl/workbook.bin" in names:
        raise InvalidInputError("it is an .xlsb workbook: save it as .xlsx")
    if "mimetype" in names:
        raise InvalidInputError("it is an OpenDocument file, such as .ods: save it as .xlsx or CSV")
    if "[Content_Types].xml" in names and not any(name.startswith("xl/") for name in names):
        raise InvalidInputError("it is an Office document, but not a workbook")
    return "[Content_Types].xml" in names
