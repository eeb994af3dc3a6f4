import numpy as np
import pytest

from shardfit.messages.codec import ARROW, JSON, decode
from shardfit.messages.rows import PartBatch
from tests.support.data import plain

ROWS = 23


@pytest.fixture(scope="module")
def dataset(shared_cluster):
    folder = shared_cluster.data / "numbered"
    folder.mkdir()
    for first in range(0, ROWS, 10):
        lines = [f"{row},{'' if row % 5 else 2},{'ab'[row % 2]}\n" for row in range(first, min(first + 10, ROWS))]
        (folder / f"{first:02}.csv").write_text("n,x,label\n" + "".join(lines))
    return f"/v1/datasets/{shared_cluster.register(folder)['id']}"


def read_part(http, url, media_type, **query):
    values, offset = [], 0
    while offset is not None:
        response = http.get(url, params=query | {"offset": offset, "limit": 4}, headers={"Accept": media_type})
        batch = decode(PartBatch, response.raise_for_status().content, media_type)
        assert batch.row_ids.tolist() == plain(batch)["n"]
        values, offset = values + batch.row_ids.tolist(), batch.next_offset
    assert len(values) == batch.part_rows
    return values


@pytest.mark.parametrize("media_type", [JSON, ARROW])
@pytest.mark.parametrize("parts", [1, 3, 7, 30])
def test_any_number_of_parts_holds_each_row_once(shared_cluster, dataset, parts, media_type):
    def read_all(order):
        urls = [f"{dataset}/parts/{part}" for part in range(parts)]
        return [read_part(shared_cluster.http, url, media_type, of=parts, order=order) for url in urls]

    contiguous = read_all("contiguous")
    assert [row for part in contiguous for row in part] == list(range(ROWS))
    assert np.ptp([len(part) for part in contiguous]) <= 1
    assert read_all("round_robin") == [list(range(part, ROWS, parts)) for part in range(parts)]


def test_one_row_and_the_global_counts(shared_cluster, dataset):
    http = shared_cluster.http
    values = {"n": 15, "x": 2, "label": "b"}
    assert http.get(f"{dataset}/rows/15").json() == {"id": 15, "label": "b", "squared_norm": 229, "values": values}
    assert http.get(f"{dataset}/rows/15?label=N").json()["squared_norm"] == 4
    assert [column["missing"] for column in http.get(dataset).json()["columns"]] == [0, 18, 0]
    assert http.get(f"{dataset}/values?column=label").json()["counts"] == {"a": 12, "b": 11}


@pytest.mark.parametrize(
    ("path", "status"),
    [("rows/23", 404), ("rows/-1", 422), ("parts/3?of=3", 404), ("parts/0?of=0", 422), ("parts/0?of=1&column=z", 422)],
)
def test_what_is_not_there_is_refused(shared_cluster, dataset, path, status):
    assert shared_cluster.http.get(f"{dataset}/{path}").status_code == status


def test_sparse_rows(shared_cluster):
    http = shared_cluster.http
    dataset = http.post("/v1/datasets", content=b"1 1:3 7:4\n-1\n1 2:0.5\n").raise_for_status().json()["id"]
    row = http.get(f"/v1/datasets/{dataset}/rows/0").json()
    assert (row["label"], row["squared_norm"]) == (1, 25)
    assert row["values"]["features"] == {"indices": [1, 7], "values": [3, 4]}
    batch = decode(PartBatch, http.get(f"/v1/datasets/{dataset}/parts/0?of=2&order=round_robin").content)
    assert plain(batch)["features"] == [[(1, 3), (7, 4)], [(2, 0.5)]]
