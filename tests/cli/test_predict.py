import csv
import gzip
import io
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.commands import fail, run, succeed
from tests.support.data import fit, write_csv

IDS = ["007", "NA", "", "1e3", 'a "b", c\nd', "=1+1", "e\u0301", "9007199254740993"]
SPELLED = ["1.50", "02", "3", "4", "5", "6", "7", "8e0"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    path.write_bytes(fit({"x": np.arange(40.0), "y": np.repeat([0, 1], 20)}, n_estimators=3)[0].to_bytes())
    return path


def columns_in(text):
    return {name: cells for name, *cells in zip(*csv.reader(io.StringIO(text, newline="")), strict=True)}


@pytest.mark.parametrize("ids", [IDS, [one for one in IDS if '"' not in one] + ["x"]], ids=["untidy", "tidy"])
def test_kept_cells_are_as_the_file_has_them(model, tmp_path, ids):
    (folder := tmp_path / "day=01").mkdir()
    write_csv(folder / "a.csv", {"id": ids, "x": SPELLED})
    lines = (f'{{"id": {json.dumps(one)}, "x": {x.lstrip("0")}}}\n' for one, x in zip(ids, SPELLED, strict=True))
    (folder / "b.jsonl").write_text("".join(lines))
    result = run("predict", model, folder, "--keep", "id", "--keep", "x", "--keep", "day")
    scored = columns_in(result.stdout)
    assert list(scored) == ["id", "x", "day", "prediction", "p_0", "p_1"]
    assert (scored["id"], scored["day"]) == (ids * 2, ["01"] * 16)
    assert scored["x"] == [*SPELLED, *(x.lstrip("0") for x in SPELLED)]
    assert "\n007,1.50,01,0," in result.stdout
    assert "2 kept cell(s) begin like a formula" in result.stderr


def test_parquet_keeps_its_types(model, tmp_path):
    kept = {"id": [2**63 - 1, None, 7], "price": [Decimal("1.10"), None, Decimal("3.00")], "tags": [["a"], [], None]}
    pq.write_table(table := pa.table(kept | {"x": [1, 30, 39]}), source := tmp_path / "rows.parquet")
    flags = ["--keep=id", "--keep=price", "--where", "x != 30"]
    succeed("predict", model, source, *flags, "--keep=tags", "--out", tmp_path / "out.parquet")
    scored = pq.read_table(tmp_path / "out.parquet")
    assert scored.select(list(kept)).equals(table.select(list(kept)).take([0, 2]))
    assert scored["prediction"].to_pylist() == [0, 1]
    succeed("predict", model, source, *flags, "--out", tmp_path / "out.csv.gz")
    as_text = columns_in(gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode())
    assert (as_text["id"], as_text["price"]) == ([str(2**63 - 1), "7"], ["1.10", "3.00"])
    assert [*map(float, as_text["p_1"])] == scored["p_1"].to_pylist()
    assert "CSV cannot hold the kept column 'tags'" in fail("predict", model, source, "--keep=tags")


def test_a_fault_leaves_the_earlier_output(model, tmp_path):
    source, out = write_csv(tmp_path / "rows.csv", {"prediction": ["a"], "x": [1]}), tmp_path / "out.csv"
    out.write_text("earlier")
    assert "has no column 'id', which is to be kept" in fail("predict", model, source, "--keep=id", "--out", out)
    assert "two columns called 'prediction'" in fail("predict", model, source, "--keep=prediction", "--out", out)
    assert "no row meets" in fail("predict", model, source, "--where=x > 1", "--out", out)
    assert (out.read_text(), len(list(tmp_path.iterdir()))) == ("earlier", 2)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_cluster_gives_the_same_file_and_keeps_nothing(model, tmp_path, shared_cluster, name):
    source = write_csv(tmp_path / "rows.csv", {"the\nid": IDS, "x": SPELLED})
    flags = [source, "--keep", "the\nid", "--explain", "--where", "x > 1.5"]
    before = [shared_cluster.http.get(f"/v1/{kind}").json() for kind in ("models", "datasets")]
    succeed("predict", model, *flags, "--out", tmp_path / f"here-{name}")
    succeed("predict", model, *flags, "--out", tmp_path / name, "--url", shared_cluster.url)
    assert (tmp_path / name).read_bytes() == (tmp_path / f"here-{name}").read_bytes()
    assert [shared_cluster.http.get(f"/v1/{kind}").json() for kind in ("models", "datasets")] == before


@pytest.mark.system
def test_a_cluster_agrees_on_no_rows_and_on_files_that_differ_in_a_conditions_column(model, tmp_path, shared_cluster):
    (tmp_path / "empty.csv").write_text("id,x\n")
    (folder := tmp_path / "rows").mkdir()
    write_csv(folder / "a.csv", {"id": ["a"], "x": [1], "code": [7], "flag": [1]})
    write_csv(folder / "b.csv", {"id": ["b"], "x": [1], "code": ["A7"]})
    for where in ([], ["--url", shared_cluster.url]):
        predict = ["predict", model, "--keep=id", *where]
        assert succeed(*predict, tmp_path / "empty.csv") == "id,prediction,p_0,p_1\n"
        assert columns_in(succeed(*predict, folder, "--where=flag is null"))["id"] == ["b"]
        assert "'code' is categorical in" in fail(*predict, folder, "--where=code = 7", "--out", tmp_path / "out")
