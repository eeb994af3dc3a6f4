"""No body within the size limit takes a service past ten times that size, plus 50 MB."""

import json

import numpy as np
import pyarrow as pa
import pytest

from shardfit.messages.codec import ARROW
from shardfit.messages.limits import MAX_MESSAGE_BYTES
from tests.support.data import fit
from tests.support.memory import capped, measure, needs_proc
from tests.support.processes import Processes

pytestmark = [pytest.mark.system, needs_proc]

CAP = 10 * MAX_MESSAGE_BYTES / 1e6 + 50


def repeat(start, item, end, count=None):
    """Return a body with this many items, or with as many as fit the limit."""
    count = count or (MAX_MESSAGE_BYTES - 200) // (len(item) + 1)
    return (start + ",".join([item] * count) + end).encode()


def keys(count, first=0, value="1"):
    return "{" + ",".join(f'"{key:x}":{value}' for key in range(first, first + count)) + "}"


def compressed_arrow():
    header = {"shardfit": json.dumps({"values": {"w": {"buffer": 0, "shape": [-1]}}})}
    zeros = pa.LargeListArray.from_arrays([0, 10**8], np.zeros(10**8))
    batch = pa.record_batch([zeros], names=["0"], metadata=header)
    with pa.ipc.new_stream(
        sink := pa.BufferOutputStream(), batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


JOB, ROWS, VALUES = '{"dataset":"d","ignore":[', '{"rows":[', '{"values":{"new":['
WIDE_ROW = json.dumps({f"x{at}": 0.5 for at in range(7)}, separators=(",", ":"))
CASES = {
    "a million numbers to ignore": ("/v1/jobs", lambda: repeat(JOB, "1", "]}", 10**6), 422),
    "many numbers to ignore": ("/v1/jobs", lambda: repeat(JOB, "1", "]}", 400_000), 422),
    "many lists as a setting": ("/v1/jobs", lambda: repeat('{"dataset":"d","params":{"cv":[', "[]", "]}}"), 422),
    "many unknown fields": ("/internal/heartbeats", lambda: keys(120_000).encode(), 422),
    "many empty sources": ("/v1/datasets", lambda: repeat('{"sources":[', "{}", "]}"), 422),
    "many empty rows": ("/v1/models/table/predict", lambda: repeat(ROWS, "{}", "]}"), 413),
    "a million empty rows": ("/v1/models/table/predict", lambda: repeat(ROWS, "{}", "]}", 10**6), 422),
    "rows of bad cells": ("/v1/models/table/predict", lambda: repeat(ROWS, keys(5, value="[]"), "]}", 10**5), 422),
    "the most rows": ("/v1/models/table/predict", lambda: repeat(ROWS, WIDE_ROW, "]}", 10**5), 200),
    "the most keys": (
        "/v1/models/hashed/predict",
        lambda: (ROWS + ",".join(keys(100, 100 * row) for row in range(15_000)) + "]}").encode(),
        200,
    ),
    "many rows of many classes": ("/v1/models/classes/predict", lambda: repeat(ROWS, WIDE_ROW, "]}", 10**5), 413),
    "the most probabilities": ("/v1/models/classes/predict", lambda: repeat(ROWS, WIDE_ROW, "]}", 40_000), 200),
    "many zeros": ("/v1/stores/s/init", lambda: repeat(VALUES, "0", "]}}"), 413),
    "the most numbers": ("/v1/stores/s/init", lambda: repeat(VALUES, "0.5", "]}}", 4_500_000), 200),
    "a long text among numbers": (
        "/v1/stores/s/init",
        lambda: repeat(VALUES, "1", f',"{"x" * 10**4}"]}}}}', 10**5),
        422,
    ),
    "one row many times": ("/v1/stores/s/pull", lambda: repeat('{"keys":["w"],"rows":{"w":[', "0", "]}}", 10**6), 413),
    "compressed arrays": ("/v1/stores/s/init", compressed_arrow, 413),
    "many empty examples": ("/v1/streams/hashed/examples", lambda: repeat(ROWS, "{}", "]}"), 413),
    "many short lines": ("/v1/streams/hashed/examples", lambda: b"|\n" * (MAX_MESSAGE_BYTES // 2), 413),
    "many features": ("/v1/streams/hashed/examples", lambda: (b"1 |" + b" a" * 200 + b"\n") * 80_000, 413),
    "the most features": ("/v1/streams/hashed/examples", lambda: (b"1 |" + b" abcd" * 74 + b"\n") * 80_000, 200),
    "short rows of many columns": ("/v1/streams/wide/examples", lambda: repeat(ROWS, '{"0":1}', "]}", 10**5), 413),
    "a model of empty maps": ("/v1/models", lambda: repeat("[", "{}", "]"), 422),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    x = np.random.default_rng(0).normal(size=(500, 7))
    columns = {f"x{at}": x[:, at] for at in range(7)}
    with Processes(tmp_path_factory.mktemp("requests")) as cluster:
        cluster.start(workers=1)
        http = cluster.http
        http.put("/v1/stores/s", json={"type": "dist_async"}).raise_for_status()
        http.post("/v1/stores/s/init", json={"values": {"w": [[0.0] * 1000]}}).raise_for_status()
        http.put("/v1/streams/wide", json={"columns": dict.fromkeys(map(str, range(5000)), "numeric")})
        http.put("/v1/streams/hashed", json={}).raise_for_status()
        http.post("/v1/streams/hashed/examples", content="1 | a").raise_for_status()
        classes = [f"class {row % 50}" for row in range(500)]
        models = {
            "table": cluster.add_model(fit(columns | {"y": x[:, 0] > 0}, n_estimators=2)[0]),
            "classes": cluster.add_model(fit(columns | {"y": classes}, n_estimators=1)[0]),
            "hashed": http.post("/v1/streams/hashed/snapshot").json()["id"],
        }
        for alias, model in models.items():
            http.put(f"/v1/aliases/{alias}", json={"model": model}).raise_for_status()
            http.post(f"/v1/models/{alias}/predict", content=repeat(ROWS, WIDE_ROW, "]}", 500)).raise_for_status()
        cluster.idle = measure(cluster.aggregator, cluster.datasplit, *cluster.workers)
        yield cluster


@pytest.mark.parametrize("case", CASES)
def test_a_large_body_is_answered_within_the_cap(cluster, case):
    path, make_body, status = CASES[case]
    body = make_body()
    assert len(body) <= MAX_MESSAGE_BYTES
    media_type = ARROW if make_body is compressed_arrow else "application/json" if body[0] in b"{[" else "text/plain"
    with capped(CAP, cluster.aggregator, cluster.datasplit, *cluster.workers, before=cluster.idle):
        reply = cluster.http.post(path, content=body, headers={"Content-Type": media_type})
    assert reply.status_code == status, reply.text[:300]
    if status == 200 and path.endswith("/predict"):
        assert len(reply.json()["predictions"]) == len(json.loads(body)["rows"])


def test_a_query_keeps_its_bounds_too(cluster):
    reply = cluster.http.post("/v1/datasets", params={"missing": "0" * 10_001}, content=b"x,y\n1,2\n")
    assert (reply.status_code, "may have at most 10,000" in reply.text) == (422, True)
