"""The promise, with real processes."""

import pytest

from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally
from tests.support.data import customers, customers_for, fit, read_table, write_csv

ROWS = 6000
SPECS = [
    {"label": "churn", "ignore": ["spend"], "params": {"n_estimators": 6}},
    {"label": "spend", "weight": "age", "params": {"n_estimators": 6}},
]


@pytest.fixture
def source(tmp_path):
    return write_csv(tmp_path / "customers.csv", customers(ROWS))


def in_process(source, spec):
    return train_locally(TrainingSpec(**spec), read_table(source))[0].to_bytes()


@pytest.mark.system
def test_one_two_and_three_workers_and_two_shard_sizes_give_the_in_process_model(processes, source):
    expected = [in_process(source, spec) for spec in SPECS]
    processes.start(workers=0)
    dataset = processes.upload(source)
    for workers in (1, 2, 3):
        processes.add_workers(1)
        for shard_rows, shards in ((857, 8), (500, 12)):
            for spec, content in zip(SPECS, expected, strict=True):
                job = processes.submit(dataset, shard_rows=shard_rows, **spec)
                assert processes.model_of(job) == content
                shares = processes.job(job)["workers"]
                assert len(shares) == workers
                assert sum(share["shards"] for share in shares) == shards
                assert all(share["pushes"] == 3 + 6 * 6 for share in shares)  # every worker, every round

    few_shards = processes.submit(dataset, shard_rows=ROWS // 2, validation=dataset, **SPECS[0])
    assert processes.model_of(few_shards) == expected[0]


@pytest.mark.system
def test_json_between_the_services_gives_the_same_bytes(processes, source):
    processes.start(workers=2, env={"SHARDFIT_WIRE": "json"})
    dataset = processes.upload(source)
    for spec in SPECS:
        job = processes.submit(dataset, shard_rows=857, validation=dataset, **spec)
        assert processes.model_of(job) == in_process(source, spec)


@pytest.mark.system
@pytest.mark.parametrize(
    ("learner", "params"),
    [("linear", {}), ("linear", {"solver": "sgd", "replicas": 3, "passes": 2}), ("svm", {"rank": 91})],
)
def test_floats_add_alike_with_any_workers_threads_wire_or_memory(processes, learner, params):
    data = write_csv(processes.data / "rows.csv", customers_for("tier", 3001, finite=True))
    expected = fit(read_table(data), learner=learner, shard_rows=431, **params)[0].to_bytes()
    processes.start(workers=1, env={"OPENBLAS_NUM_THREADS": "2"})
    processes.add_workers(2, env={"SHARDFIT_WIRE": "json", "SHARDFIT_MEMORY_BYTES": "0", "SHARDFIT_THREADS": "1"})
    job = processes.submit(processes.upload(data), label="y", learner=learner, shard_rows=431, params=params)
    assert processes.model_of(job) == expected
    assert sum(share["pushes"] > 0 for share in processes.job(job)["workers"]) == 3
