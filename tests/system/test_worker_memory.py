"""A worker process whose shards exceed its memory budget."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prometheus_client.parser import text_string_to_metric_families

from shardfit.learners.trees.binning.bin_rows import ROW_PADDING
from tests.support.cluster import free_port, wait_for
from tests.support.data import columns_of, fit


@pytest.mark.parametrize(("learner", "cell_bytes"), [("gbt", 2), ("forest", 1)])
@pytest.mark.system
def test_bins_of_four_times_the_workers_memory_give_the_same_bytes(processes, tmp_path, learner, cell_bytes):
    x = np.random.default_rng(0).normal(size=(40_000, 50))
    rows, budget, port = columns_of(x, x[:, 0] * x[:, 1]), x.size * cell_bytes // 4, free_port()
    pq.write_table(pa.table(rows), tmp_path / "rows.parquet")
    processes.start(workers=0)
    processes.add_workers(1, {"SHARDFIT_MEMORY_BYTES": str(budget), "SHARDFIT_PORT": str(port)})

    def shard_bytes():
        families = text_string_to_metric_families(processes.http.get(f"http://127.0.0.1:{port}/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {one.labels["place"]: one.value for one in samples if one.name == "shardfit_worker_shard_bytes"}

    request = {
        "dataset": processes.upload(tmp_path / "rows.parquet"),
        "label": "y",
        "learner": learner,
        "shard_rows": 2000,
    }
    padding = 20 * ROW_PADDING if learner == "gbt" else 0  # after each shard's row-major copy
    endless = processes.submit(**request, params={"n_estimators": 100_000, "max_depth": 3})
    wait_for(lambda: sum(shard_bytes().values()) == 4 * budget + padding, "the bins")
    assert 0 < shard_bytes()["memory"] <= budget / 2
    processes.http.post(f"/v1/jobs/{endless}/cancel").raise_for_status()
    wait_for(lambda: not any(shard_bytes().values()), "the bins to be freed")

    params = {"n_estimators": 3, "max_depth": 5}
    assert (
        processes.model_of(processes.submit(**request, params=params))
        == fit(rows, learner=learner, **params)[0].to_bytes()
    )
