from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardfit._errors import InvalidInputError
from tests.data import all_rows, plain, read_table


@pytest.fixture
def read(tmp_path):
    def read(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "rows")
        return read_table(tmp_path / "rows", **options)

    return read


@pytest.mark.parametrize(
    ("array", "kind", "value"),
    [
        (pa.array([2**60, None]), "numeric", 2.0**60),
        (pa.array([0.5, float("nan")], pa.float32()), "numeric", 0.5),
        (pa.array([Decimal("0.1"), None]), "numeric", 0.1),
        (pa.array([timedelta(minutes=1), None]), "numeric", 60),
        (pa.array([True, None]), "boolean", 1),
        (pa.array([date(2024, 1, 31), None]), "timestamp", 1706659200),
        (
            pa.array([datetime(2024, 1, 31, 0, 0, 1, tzinfo=UTC), None], pa.timestamp("ns", "+01:00")),
            "timestamp",
            1706659201,
        ),
        (pa.array(["NA", None], pa.large_string()), "categorical", "NA"),
        (pa.array(["007", None]).dictionary_encode(), "categorical", "007"),
    ],
)
def test_types_become_kinds(read, array, kind, value):
    table = read({"x": array})
    assert (table.schema.columns[0].kind, table.schema.columns[0].missing) == (kind, 1)
    assert plain(all_rows(table)) == {"x": [value, None]}


def test_stated_kinds_convert(read):
    table = read({"a": [1.0, float("nan")], "b": ["1.5", "NA"]}, kinds={"a": "categorical", "b": "numeric"})
    assert plain(all_rows(table)) == {"a": ["1", None], "b": [1.5, None]}
    with pytest.raises(InvalidInputError, match="row 2: column 'b': 'x' is not a number"):
        read({"b": ["1", "x"]}, kinds={"b": "numeric"})


def test_lists_and_the_index_of_pandas_are_left_out(read):
    schema = read({"x": [1], "tags": [[1]], "__index_level_0__": [5]}).schema
    assert [column.name for column in schema.columns] == ["x"]
    assert "'tags'" in schema.notes[0]


def test_no_rows(read):
    with pytest.raises(InvalidInputError, match="no rows"):
        read({"x": pa.array([], pa.int64())})
