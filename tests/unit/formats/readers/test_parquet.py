from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

from shardfit.errors import InvalidInputError
from tests.support.data import all_rows, plain, read_table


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


def test_the_index_of_dask_is_left_out(read):
    assert [column.name for column in read({"x": [1], "__null_dask_index__": [5]}).schema.columns] == ["x"]


def test_the_far_dates_of_spark(tmp_path):
    days = pa.array([datetime(9999, 12, 31), datetime(1, 1, 1)], pa.timestamp("us"))
    pq.write_table(pa.table({"day": days}), tmp_path / "rows", use_deprecated_int96_timestamps=True, store_schema=False)
    assert plain(all_rows(read_table(tmp_path / "rows"))) == {"day": [253402214400, -62135596800]}


def test_a_flipped_bit_fails_its_checksum(tmp_path):
    path = tmp_path / "rows"
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"x": range(1000)}), path, write_page_checksum=True, **options)
    content = bytearray(path.read_bytes())
    content[4000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InvalidInputError, match="checksum"):
        read_table(path)


def test_a_footer_that_counts_no_rows(tmp_path):
    path = tmp_path / "rows"
    pq.write_table(pa.table({"x": [5, 6, 7]}), path)
    # In Thrift: the file's count of 3 rows, and the start of its list of one row group.
    path.write_bytes(path.read_bytes().replace(b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c", 1))
    assert pq.read_metadata(path).num_rows == 0
    assert plain(all_rows(read_table(path))) == {"x": [5, 6, 7]}


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_encryption_is_refused_by_name(tmp_path, plaintext_footer):
    class Keys(encryption.KmsClient):
        def wrap_key(self, key, master):
            return key.hex()

    settings = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": ["x"]}, plaintext_footer=plaintext_footer
    )
    factory = encryption.CryptoFactory(lambda connection: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(pa.table({"x": [1], "y": [2]}), tmp_path / "rows", encryption_properties=properties)
    with pytest.raises(InvalidInputError, match="encrypted Parquet"):
        read_table(tmp_path / "rows")


def test_a_categorical_of_pandas_stays_one_whatever_its_values(tmp_path):
    columns = {"shop": [3, 1, None], "size": [0.5, 2.0, 0.5], "day": [date(2024, 1, 31)] * 3}
    frame = pd.DataFrame({name: pd.Categorical(values) for name, values in columns.items()})
    frame.assign(n=[3, 1, 2]).to_parquet(tmp_path / "rows")
    assert plain(all_rows(read_table(tmp_path / "rows"))) == {
        "shop": ["3", "1", None],
        "size": ["0.5", "2", "0.5"],
        "day": ["2024-01-31"] * 3,
        "n": [3, 1, 2],
    }
