import gzip
import io
import lzma
import tarfile
import zipfile

import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from shardfit.errors import ForbiddenError, InvalidInputError, TooLargeError
from shardfit.formats.io import expansion_limit
from shardfit.formats.io.sources import list_files
from shardfit_datasplit.access import Access
from tests.support.data import all_rows, plain, read_table

COLUMNS = {"n": [1, 2, None], "a.b": ["NA", None, "x"]}
TEXT = b"n,y\n1,a\n2,b\n"
TEXT_COLUMNS = {"n": [1, 2], "y": ["a", "b"]}


def written(format, table):
    file = io.BytesIO()
    if format == "parquet":
        pq.write_table(table, file)
    elif format == "orc":
        pyarrow.orc.write_table(table, file, compression="zstd")
    else:
        begin = pa.ipc.new_stream if format == "stream" else pa.ipc.new_file
        with begin(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(table, max_chunksize=max(1, len(table) // 3))
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize("compression", ["uncompressed", "lz4"])
@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_what_polars_writes_is_read(read, method, compression):
    columns = COLUMNS | {"kind": ["a long name of a kind", "b", None]}
    frame = pl.DataFrame(columns, schema_overrides={"kind": pl.Categorical})
    getattr(frame, method)(file := io.BytesIO(), compression=compression)
    assert read(file.getvalue(), "upload") == columns


@pytest.mark.parametrize("format", ["parquet", "feather", "stream", "orc"])
def test_content_decides_the_format(read, tmp_path, format):
    content = written(format, pa.table(COLUMNS))
    assert read(content, "upload") == read(content, "rows.csv", separator=";", names=["p", "q"]) == COLUMNS
    assert "--names does not apply" in read_table(tmp_path / "upload", names=["p", "q"]).schema.notes[0]
    with pytest.raises(InvalidInputError, match="not csv: leave out --format"):
        read(content, format="csv")
    with pytest.raises(InvalidInputError, match="packed as gzip: unpack it first"):
        read(gzip.compress(content))
    with pytest.raises(InvalidInputError, match="no rows"):
        read(written(format, pa.table(COLUMNS)[:0]))
    with pytest.raises(InvalidInputError, match="cannot be read"):
        read(content[:-30])


def test_arrow_with_a_wrong_offset_is_refused(read):
    offsets = pa.array([0, 1 << 30, 2], pa.int32()).buffers()[1]
    table = pa.table({"a": pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"ab")])})
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(InvalidInputError, match="offset"):
        read(file.getvalue())


def test_a_stream_may_change_its_dictionary(read):
    kind = pa.dictionary(pa.int8(), pa.string())
    names = [[f"{batch}-x{n}" for n in range(100)] for batch in "ab"]
    with pa.ipc.new_stream(file := io.BytesIO(), pa.schema({"a": kind})) as writer:
        for batch in names:
            writer.write_table(pa.table({"a": pa.array(batch, kind)}))
    assert read(file.getvalue()) == {"a": names[0] + names[1]}


@pytest.mark.parametrize(
    ("ending", "pack"), [("xz", lzma.compress), ("lz4", lambda text: pa.compress(text, "lz4", asbytes=True))]
)
def test_packed_text(read, ending, pack):
    assert read(pack(TEXT), f"rows.csv.{ending}") == read(pack(TEXT[:6]) + pack(TEXT[6:]), "upload") == TEXT_COLUMNS
    assert read(pack(TEXT.decode().encode("utf-16")), encoding="utf-16") == TEXT_COLUMNS
    with pytest.raises(InvalidInputError, match="cannot be read"):
        read(pack(TEXT)[:-8])


def test_text_may_begin_like_a_signature(read):
    for name in ("ORCID", "PARENT", "PAR1", "FEA1", "ARROW1"):
        assert read(f"{name},y\n1,2\n", "shop.com.br") == {name: [1], "y": [2]}


@pytest.mark.parametrize(
    ("content", "name", "refusal"),
    [
        (b"Obj\x01\x04\x14avro.codec", "upload", "Avro"),
        (b"PARE\x10\0\0\0", "upload", "encrypted Parquet"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "upload", r"\.xls workbook"),
        (zipped({"mimetype": "application/vnd.oasis.opendocument.spreadsheet"}), "upload", r"\.ods"),
        (zipped({"[Content_Types].xml": "", "xl/workbook.bin": ""}), "upload", r"\.xlsb"),
        (zipped({"[Content_Types].xml": "", "word/document.xml": ""}), "upload", "not a workbook"),
        (zipped({"a.csv": TEXT, "b.csv": TEXT}), "upload", "'a.csv', 'b.csv' with zip://"),
        (zipped({"a.csv.gz": gzip.compress(TEXT)}), "upload", "a further gzip file"),
        (tarred({"a.csv": TEXT}, "w:gz"), "upload", "tar archive"),
        (b"7z\xbc\xaf\x27\x1c", "upload", "7z archive"),
        (b"SQLite format 3\0", "upload", "SQLite"),
        (b"\n<!DOCTYPE html>\n<html>", "rows.csv", "web page"),
        (b"\0\0\0\x0c\0\0\0\x0e", "part-0.snappy", r"\.snappy format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_refused_by_name(read, content, name, refusal):
    with pytest.raises(InvalidInputError, match=refusal):
        read(content, name)


@pytest.mark.parametrize("format", ["xz", "feather", "stream", "orc", "member"])
def test_what_unpacks_too_far_is_refused(tmp_path, monkeypatch, format):
    monkeypatch.setattr(expansion_limit, "ALWAYS_UNPACKED", 1000)
    text = b"n\n" + b"0\n" * 500_000
    packings = {"xz": lambda: lzma.compress(text, preset=1), "member": lambda: zipped({"a": text})}
    content = packings[format]() if format in packings else written(format, pa.table({"n": pa.repeat(0, 500_000)}))
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(TooLargeError, match="unpacks to over 500 times"):
        read_table("zip://a::" * (format == "member") + str(tmp_path / "rows"))


@pytest.mark.parametrize(("protocol", "pack"), [("zip", zipped), ("tar", lambda files: tarred(files, "w:gz"))])
def test_members_of_an_archive(tmp_path, monkeypatch, protocol, pack):
    monkeypatch.chdir(tmp_path)
    files = {"a.csv": TEXT, "days/day=1/0": b"3,c\n", "days/day=1/.pig_header": b"n,y", "days/_SUCCESS": b"done"}
    files |= {"b.parquet": written("parquet", pa.table(COLUMNS)), "inner.zip": zipped({"x.csv": TEXT})}
    (tmp_path / "two").write_bytes(pack(files))

    def columns_of(path):
        return plain(all_rows(read_table(f"{protocol}://{path}::two")))

    assert columns_of("a.csv") == columns_of("*.csv") == TEXT_COLUMNS
    assert columns_of("b.parquet") == COLUMNS
    assert columns_of("days") == columns_of("d*") == columns_of("**/0") == {"n": [3], "y": ["c"], "day": [1]}
    assert plain(all_rows(read_table(f"zip://x.csv::{protocol}://inner.zip::two"))) == TEXT_COLUMNS
    with pytest.raises(InvalidInputError, match="no data file found"):
        columns_of("absent.csv")

    (member,) = list_files([f"{protocol}://a.csv::two"])
    assert member.is_unchanged()
    (tmp_path / "two").write_bytes(TEXT)
    assert not member.is_unchanged()
    with pytest.raises(InvalidInputError, match=r"cannot read '.*two'"):
        columns_of("a.csv")


def test_an_archive_must_be_allowed(tmp_path):
    (tmp_path / "open").mkdir()
    for name in ("open/a.zip", "secret.zip"):
        (tmp_path / name).write_bytes(zipped({"a.csv": TEXT}))
    (tmp_path / "open/link.zip").symlink_to(tmp_path / "secret.zip")
    permit = Access([str(tmp_path / "open"), "memory://open"]).permit
    (member,) = list_files([f"zip://a.csv::{tmp_path}/open/a.zip"], permit)
    permit(member.location)
    (tmp_path / "open/b.zip").write_bytes(zipped({"a.csv": TEXT, f"x::{tmp_path}/.pig_header": b""}))
    with pytest.raises(InvalidInputError, match="whose name has '::'"):
        list_files([f"zip://a.csv::{tmp_path}/open/b.zip"], permit)
    archives = [f"{tmp_path}/{name}" for name in ("secret.zip", "open/link.zip", "open/../secret.zip")]
    archives += [
        f"file://{archives[0]}",
        f"zip://b::{archives[0]}",
        f"memory://open/a::{archives[0]}",
        "memory://b.zip",
    ]
    for archive in archives:
        with pytest.raises(ForbiddenError):
            list_files([f"zip://a.csv::{archive}"], permit)
