"""Sparse rows, timestamps and free text."""

import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.support.data import fit, predict, read_table, write_csv, write_libsvm


@pytest.mark.parametrize(
    "settings", [{}, {"colsample_bynode": 0.5, "loss": "absolute"}, {"learner": "forest", "max_features": 3}]
)
def test_the_same_rows_as_libsvm_and_as_csv_get_the_same_scores(tmp_path, settings):
    random = np.random.default_rng(0)
    x = random.normal(size=(900, 12)).round(2) * (random.random((900, 12)) < np.linspace(0.02, 1, 12))
    x[random.random(x.shape) < 0.01] = np.nan
    y = np.nansum(x, axis=1) + random.normal(size=900)
    columns = {"label": y} | {f"f{n}": values for n, values in enumerate(x.T, 1)}
    tables = (
        read_table(write_libsvm(tmp_path / "rows.libsvm", y, x)),
        read_table(write_csv(tmp_path / "rows.csv", columns)),
    )
    models = [fit(table, "label", n_estimators=8, shard_rows=400, **settings)[0] for table in tables]
    assert len({tuple(predict(model, table)) for model in models for table in tables}) == 1


@pytest.mark.parametrize("learner", ["gbt", "forest"])
def test_memory_follows_the_entries_of_wide_sparse_rows(tmp_path, learner):
    random, path = np.random.default_rng(0), tmp_path / "wide.libsvm"
    indices = np.sort(random.choice(np.arange(10, 10**9, 9973), (5000, 20), replace=False))
    lines = [f"{row % 2} {3 + row % 2}:1 " + " ".join(f"{index}:1" for index in own) for row, own in enumerate(indices)]
    path.write_text("\n".join(lines))
    table, settings = read_table(path), {"learner": learner, "n_estimators": 2, "max_depth": 4}
    settings |= {"max_features": "all"} if learner == "forest" else {}
    fit(table, "label", **settings)  # loads the kernels
    tracemalloc.start()
    model, _ = fit(table, "label", **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * indices.size  # a tenth of a byte for each row of each feature that occurs
    assert ((predict(model, table) > 0.5) == np.arange(5000) % 2).all()


def test_a_timestamp_also_gives_its_hour_and_weekday(tmp_path):
    def rows(year):
        times = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(minutes=97 * step) for step in range(2000)]
        busy = [int(time.weekday() < 5 and 9 <= time.hour < 17) for time in times]
        return read_table(
            write_csv(tmp_path / f"{year}.csv", {"at": [*map(datetime.isoformat, times)], "y": busy})
        ), busy

    model, (later, busy) = fit(rows(1969)[0], n_estimators=20)[0], rows(2031)
    assert (predict(model, later) > 0.5).tolist() == busy
    assert set(model.parameters.importances()) == {"hour(at)", "weekday(at)"}
