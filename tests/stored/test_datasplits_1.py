"""The state folders of two datasplits, with a placed data set and a deleted one. These files are never rewritten."""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "datasplits-1"


@pytest.mark.parametrize("cache", ["kept", "evicted"])
def test_both_folders_open_and_their_data_set_has_its_rows(own_cluster, cache):
    ignored = shutil.ignore_patterns("cache") if cache == "evicted" else None
    shutil.copytree(STORED, own_cluster.folder, dirs_exist_ok=True, ignore=ignored)
    own_cluster.start(workers=0, datasplits=2)
    (dataset,) = own_cluster.http.get("/v1/datasets").json()["items"]
    rows = [own_cluster.http.get(f"/v1/datasets/{dataset['id']}/rows/{row}").json()["values"] for row in range(3)]
    assert [list(row.values()) for row in rows] == [[2, "Rome", "no"], [3, "Oslo", "no"], [4, "Bern", "yes"]]
