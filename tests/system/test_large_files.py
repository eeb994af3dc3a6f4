"""Files whose rows are far larger than they look are read, or refused, within a cap on datasplit's memory."""

import io
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from tests.support.cluster import wait_for
from tests.support.commands import ROOT
from tests.support.data import customers, write_csv
from tests.support.gated_datasplit import PARSING, POISON, REACHED
from tests.support.memory import capped, needs_proc

pytestmark = [pytest.mark.system, needs_proc]

CAP = 600  # MB
LONG = pa.array(["word " * 100_000])
CODES = pa.array(np.zeros(4000, np.int32))


def documents(rows):
    """Return texts of about 5 kB, and a label that one of their words gives away."""
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice(list("abcdefghij"), 6)) for _ in range(3000)])
    bodies = [" ".join(random.choice(words, 700)) for _ in range(500)]
    label = random.integers(2, size=rows)
    return pa.table(
        {"text": [f"{row} {bodies[row % 500]} {['bad', 'good'][label[row]]}" for row in range(rows)], "label": label}
    )


def write_xlsx(path):
    """Write one long text into many cells. Excel stores it once, which openpyxl does not."""
    openpyxl.Workbook().save(empty := io.BytesIO())
    with zipfile.ZipFile(empty) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    rows = '<row><c t="s"><v>0</v></c></row>' * 50_000
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", listed)
    parts["xl/sharedStrings.xml"] = f"<sst {main}><si><t>{'x' * 30_000}</t></si></sst>"
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet {main}><sheetData>{rows}</sheetData></worksheet>"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def write_stream(path, table, **options):
    with pa.ipc.new_stream(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)


def repeated():
    return pa.table({"text": pa.DictionaryArray.from_arrays(CODES, LONG)})


def in_pieces():
    return pa.table({"text": pa.chunked_array([LONG.take(CODES[:100])] * 20)})


BOMBS = {
    "dictionary.parquet": lambda path: pq.write_table(repeated(), path, compression="zstd", store_schema=False),
    "category.parquet": lambda path: pq.write_table(repeated(), path, compression="zstd"),
    "plain.parquet": lambda path: pq.write_table(in_pieces(), path, compression="zstd", use_dictionary=False),
    "prefixes.parquet": lambda path: pq.write_table(
        in_pieces(), path, compression="zstd", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
    "dictionary.arrow": lambda path: write_stream(path, repeated(), compression="zstd"),
    "packed.arrow": lambda path: write_stream(path, pa.table({"x": np.zeros(10**8)}), compression="zstd"),
    "packed.feather": lambda path: pyarrow.feather.write_feather(pa.table({"x": np.zeros(10**8)}), path, "zstd", 9),
    "dictionary.orc": lambda path: pyarrow.orc.write_table(
        in_pieces(), path, compression="zstd", dictionary_key_size_threshold=1.0, stripe_size=1 << 32
    ),
    "shared.xlsx": write_xlsx,
}


@pytest.fixture
def cluster(processes, tmp_path):
    processes.start(workers=0)
    pq.write_table(documents(10), tmp_path / "first.parquet")
    processes.upload(tmp_path / "first.parquet")  # which loads the readers
    return processes


@pytest.mark.parametrize("name", BOMBS)
def test_a_file_that_unpacks_to_gigabytes_is_refused(cluster, tmp_path, name):
    BOMBS[name](path := tmp_path / name)
    with capped(CAP, cluster.datasplit):
        reply = cluster.http.post("/v1/datasets", params={"name": name}, content=path.read_bytes())
    assert (reply.status_code, "unpacks to over 500 times its size" in reply.text) == (413, True), reply.text[:300]


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.orc.write_table])
def test_half_a_gigabyte_of_documents_is_read(cluster, write):
    write(documents(100_000), path := cluster.data / "documents")
    with capped(CAP, cluster.datasplit):
        dataset = cluster.register(path)
    assert (dataset["rows"], dataset["columns"][0]["kind"]) == (100_000, "text"), dataset["detail"]
    assert dataset["shard_rows"] < 10_000
    last = cluster.http.get(f"/v1/datasets/{dataset['id']}/rows/99999").json()
    assert last["values"]["text"].startswith("99999 ")


def test_a_joined_table_may_repeat_its_descriptions(cluster):
    codes = np.random.default_rng(0).integers(20, size=300_000)
    texts = pa.array([f"product {number} " * 100 for number in range(20)])
    table = pa.table({"text": pa.DictionaryArray.from_arrays(codes, texts), "label": codes % 2})
    pq.write_table(table, path := cluster.data / "joined.parquet", store_schema=False)
    with capped(CAP, cluster.datasplit):
        assert cluster.register(path)["rows"] == 300_000


def test_a_data_set_that_kills_its_reader_twice_fails_and_others_do_not(processes, monkeypatch):
    processes.datasplit_module = "tests.support.gated_datasplit"
    monkeypatch.setenv("FAULTY_FOLDER", str(processes.folder))
    processes.start(workers=0)
    innocent = [str(write_csv(processes.data / f"{number}.csv", customers(50))) for number in range(2)]
    (processes.folder / f"{PARSING} {processes.datasplit.pid}").touch()
    processes.http.post("/v1/datasets", json={"sources": innocent}).raise_for_status()
    wait_for((processes.folder / REACHED).exists, "the innocent data set")
    processes.http.post("/v1/datasets", json={"sources": [str(write_csv(processes.data / POISON, customers(50)))]})
    for _ in range(2):
        assert processes.datasplit.wait(120) == 9
        processes.start_datasplit()
    listed = wait_for(lambda: processes.http.get("/v1/datasets").json().get("items"), "datasplit")
    poisoned, other = (processes.await_dataset(one["id"]) for one in listed)
    assert poisoned["detail"].startswith("datasplit died 2 times while it read these files")
    assert (other["state"], processes.datasplit.poll()) == ("ready", None)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "vw"])
@pytest.mark.parametrize(("extra", "status"), [(-100, 201), (100, 413), (1 << 20, 413)])
def test_the_limit_on_a_line_is_the_manuals(shared_cluster, suffix, extra, status):
    assert "| A line or record | 8 MiB" in (ROOT / "docs/data.md").read_text()
    start, line = {"csv": ("x,text\n", "1,%s\n"), "jsonl": ("", '{"text": "%s"}\n'), "vw": ("", "1 | %s\n")}[suffix]
    content = start + line % "a b" * 30 + line % ("a" * ((8 << 20) + extra)) + line % "c"
    reply = shared_cluster.http.post("/v1/datasets", params={"name": f"long.{suffix}"}, content=content)
    assert reply.status_code == status, reply.text[:300]
