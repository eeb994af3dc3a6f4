import random
import re
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardfit.errors import InvalidInputError
from shardfit.formats.where.filter import Where
from tests.support.data import all_rows, plain, read_table, write_csv

VALUES = {
    "month": [1, 2, 10, 11.5, -3],
    "origin": ["JFK", "LGA", "O'Hare", "Köln"],
    "part": [1, 2, 3],
    "zone": ["a", "b"],
}


def spell(value):
    return "'{}'".format(value.replace("'", "''")) if isinstance(value, str) else str(value)


def draw_condition(draw, depth=0):
    column = draw.choice(list(VALUES))
    one, other = map(spell, draw.choices(VALUES[column], k=2))
    negation = draw.choice(["", "not "])
    if depth < 3 and draw.random() < 0.6:
        left, right = draw_condition(draw, depth + 1), draw_condition(draw, depth + 1)
        forms = [f"{left} and {right}", f"{left} OR {right}", f"{negation}({left})", f"({left}) is {negation}true"]
        return draw.choice(forms)
    sign = draw.choice(["=", "==", "!=", "<>", "<", "<=", ">", ">="])
    forms = [
        f"{sign} {one}",
        f"{negation}in ({one}, {other})",
        f"is {negation}null",
        f"{negation}between {one} and {other}",
    ]
    return f"{draw.choice([column, column.upper(), chr(34) + column + chr(34)])} {draw.choice(forms)}"


@pytest.mark.system
def test_random_conditions_select_the_rows_that_sqlite_does(tmp_path):
    draw, rows = random.Random(0), []
    for part in (1, 2, 3, None):
        for zone in VALUES["zone"]:
            (folder := tmp_path / f"part={part or '__HIVE_DEFAULT_PARTITION__'}" / f"zone={zone}").mkdir(parents=True)
            own = {"n": list(range(len(rows), len(rows) + 20))}
            own |= {name: draw.choices([*VALUES[name], None], k=20) for name in ("month", "origin")}
            write_csv(folder / "rows.csv", own)
            rows += [(*row, part, zone) for row in zip(*own.values(), strict=True)]
    with closing(sqlite3.connect(":memory:")) as oracle:
        oracle.execute("create table t (n, month, origin, part, zone)")
        oracle.executemany("insert into t values (?, ?, ?, ?, ?)", rows)
        for condition in (draw_condition(draw) for _ in range(60)):
            if expected := [n for (n,) in oracle.execute(f"select n from t where {condition} order by n")]:
                assert plain(all_rows(read_table(tmp_path, where=condition)))["n"] == expected, condition
            else:
                with pytest.raises(InvalidInputError, match="no row meets"):
                    read_table(tmp_path, where=condition)


def test_folders_that_cannot_meet_it_are_not_opened(tmp_path):
    for day, content in (("2024-01-09", b"x\n1\n2\n"), ("2024-01-10", b"PAR1 damaged\0")):
        (tmp_path / f"day={day}").mkdir()
        (tmp_path / f"day={day}" / "rows").write_bytes(content)
    for condition in ("day < 2024-01-10 and x > 1", "not (day >= '2024-01-10' or x = 1)"):
        assert plain(all_rows(read_table(tmp_path, where=condition)))["x"] == [2]
    with pytest.raises(InvalidInputError, match="2024-01-10"):
        read_table(tmp_path, where="day < 2024-01-10 or x > 1")


@pytest.fixture
def typed(tmp_path):
    columns = {
        "n": [0, 1, 2],
        "unit price": np.array([0.1, 0.2, np.nan], np.float32),
        "at": np.array(["2024-01-01T00:00", "2024-01-01T12:00", "2024-01-02T00:00"], "datetime64[ms]"),
        "paid": [True, False, None],
        "zip": ["007", "7", "10"],
        "size": ["1", "2", "XL"],
    }
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    return tmp_path / "rows.parquet"


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("`unit price` = 0.1", [0]),
        ('"unit price" != 0.1', [1]),
        ("at > '2024-01-01'", [1, 2]),
        ("at = 2024-01-01T13:00:00+01:00", [1]),
        ("paid = TRUE", [0]),
        ("paid != true", [1]),
        ("zip = 007", [0]),
        ('zip = "7"', [1]),
        ("zip < 10", [0, 1]),
        ("n>=1e0 and n<2", [1]),
    ],
)
def test_a_value_is_read_as_a_cell_of_its_column(typed, condition, expected):
    assert plain(all_rows(read_table(typed, where=condition)))["n"] == expected
    others = plain(all_rows(read_table(typed, where=Where(condition).others().text)))["n"]
    assert sorted(others + expected) == [0, 1, 2]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("", "found the end in place of a column's name"),
        ("zip = JFK", "found 'JFK' in place of a number, or text in single quotes"),
        ("zip = 'JFK", "a quote is never closed"),
        ("n = 1 n = 2", "found 'n' in place of 'and' or 'or'"),
        ("n = null", "write 'is null'"),
        ("zip = ''", "write 'is null'"),
        ("__import__('os').getpid() > 0", "found '(' in place of ="),
        ("(" * 5000 + "n = 1" + ")" * 5000, "nests over 32 deep"),
        ("zp = '7'", "'zp' is not a column: did you mean 'zip'?"),
        ("size < 10", "--kind 'size=numeric'"),
        ("n = 'one'", "'one' is not a number"),
        ("n = '007'", "--kind 'n=categorical'"),
        ("n in (1, 9007199254740993)", "--kind 'n=categorical'"),
        ("at > 5", "write it like '2024-12-31'"),
        ("n > 9", "no row meets the condition 'n > 9'"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_condition_names_its_fault(typed, condition, message):
    with pytest.raises(InvalidInputError, match=re.escape(message)):
        read_table(typed, where=condition)
