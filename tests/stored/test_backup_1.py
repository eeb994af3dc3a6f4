"""A backup of format version 1. The file is never rewritten."""

from pathlib import Path

import pytest

from tests.support.commands import succeed


def test_all_that_it_holds_is_restored(own_cluster):
    succeed("restore", Path(__file__).with_name("backup-1.zip"), "--state", own_cluster.folder)
    own_cluster.start(workers=1)
    http = own_cluster.http
    (job,) = http.get("/v1/jobs").json()["items"]
    assert (job["request"]["priority"], job["model"]) == (3, http.get("/v1/aliases/live").json()["model"])
    (predicted,) = http.post("/v1/models/live/predict", json={"rows": [{"x": 7}]}).json()["predictions"]
    assert predicted["value"] == pytest.approx(244.09073809523812, rel=1e-12)
    for store in ("durable", "volatile"):
        assert http.post(f"/v1/stores/{store}/pull", json={"keys": ["w"]}).json()["values"] == {"w": [2.5]}
    answers = http.post("/v1/streams/s/examples?learn=false", content="| a").json()
    assert answers["predictions"] == [pytest.approx(0.465734601020813, rel=1e-12)]
