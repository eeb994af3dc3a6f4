import io
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from shardfit.errors import InvalidInputError
from shardfit.formats.io import byte_ranges
from shardfit.formats.io.byte_ranges import TextPart
from shardfit.formats.readers.libsvm import parse_libsvm
from shardfit.learners.scorer import Scorer
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally
from tests.support.data import all_rows, plain, read_table, write_csv, write_libsvm

NUMBERS = st.one_of(
    st.floats(allow_nan=False).map(repr),
    st.from_regex(r"[-+]?([0-9]{1,22}\.?[0-9]{0,22}|\.[0-9]{1,22})([eE][-+]?[0-9]{1,3})?", fullmatch=True),
)
BLANKS = st.sampled_from([" ", "\t", "  "])


@st.composite
def lines(draw):
    entries = sorted(draw(st.dictionaries(st.integers(0, 2**31 - 2), NUMBERS, max_size=5)).items())
    tokens = [draw(NUMBERS), *(f"{index}:{value}" for index, value in entries)]
    return draw(BLANKS).join(tokens) + draw(st.sampled_from(["\n", "\r\n", " \n\n", " # 1:2\n", "\n# note\n"]))


@given(st.lists(lines(), min_size=1, max_size=8), st.integers(1, 300))
def test_rows_are_those_that_scikit_learn_reads(tmp_path_factory, rows, part_bytes):
    text, path = "".join(rows).encode(), tmp_path_factory.mktemp("libsvm") / "rows.libsvm"
    path.write_bytes(text)
    with patch.object(byte_ranges, "PART_BYTES", part_bytes):
        columns = all_rows(read_table(path)).columns
    matrix, labels = load_svmlight_file(io.BytesIO(text), zero_based=True)
    assert columns["label"].values.tolist() == labels.tolist()
    assert columns["features"].offsets.tolist() == matrix.indptr.tolist()
    assert columns["features"].indices.tolist() == matrix.indices.tolist()
    assert columns["features"].values.tolist() == matrix.data.tolist()


def test_numbers_round_as_python_rounds_them():
    random = np.random.default_rng(0)
    sizes = random.normal(size=50_000) * 10.0 ** random.integers(-30, 30, 50_000)
    texts = [f"{size:.{row % 20}{'efg'[row % 3]}}" for row, size in enumerate(sizes)]
    texts += ["9007199254740993", "9007199254740992e22", "1e23", "4.9e-324", "2.2250738585072011e-308", "1e-99999"]
    labels = plain(parse_libsvm(TextPart(0, "\n".join(texts).encode())).rows)["label"]
    assert labels == [float(text) for text in texts]


def test_weights_queries_comments_and_bare_indices(read):
    columns = read("1 3:1 7:0.5 # note\n0 qid:12345678901234567 2:1\n-1:2.5 9 4:2\n", "rows")
    assert columns == {
        "label": [1, 0, -1],
        "weight": [1, 1, 2.5],
        "qid": [None, "12345678901234567", None],
        "features": [[(3, 1), (7, 0.5)], [(2, 1)], [(4, 2), (9, 1)]],
    }


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("1 3:1 x:2", "'x:2' is not INDEX:VALUE"),
        ("1 -3:1", "'-3:1' is not INDEX:VALUE"),
        ("1 3:", "nothing after its colon"),
        ("1 3:12O", "the value '12O' is not a number"),
        ("1 3:0,5", "the value '0,5' is not a number"),
        ("1,2 3:1", "the label '1,2' is not a number"),
        ("1 3:1 2:1 3:2", "one index twice"),
        ("1 99999999999999999999999:1", "over the limit"),
    ],
)
def test_a_fault_is_placed(read, line, complaint):
    with pytest.raises(InvalidInputError, match=f"line 3: .*{complaint}"):
        read(f"1 1:1\n0 2:1\n{line}\n1 1:1\n", "rows.txt")


def test_rows_that_may_lack_labels_are_not_guessed_at(read):
    with pytest.raises(InvalidInputError, match="--format libsvm"):
        read("1:0.5 2:1\n1:2 3:1\n", "rows.txt")
    assert read("1:0.5 2:1\n", "rows.txt", format="libsvm")["weight"] == [0.5]


def test_one_shard_decides_the_base_and_another_the_width(tmp_path):
    (tmp_path / "a").write_text("1 0:1 2:1\n" + "0 2:1\n" * 5)
    (tmp_path / "b").write_text("1 1:1 40:1\n" + "0 2:1\n" * 5)
    table = read_table(tmp_path)
    assert table.schema.columns[-1].indices.model_dump() == {"base": 0, "width": 41}
    model, _ = train_locally(TrainingSpec(shard_rows=3, params={"n_estimators": 1}), table)
    assert model.task.indices == table.schema.columns[-1].indices


@pytest.mark.parametrize("first_index", [0, 1])
def test_libsvm_and_csv_give_the_same_scores(tmp_path, first_index):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(2000, 6)).round(3) * (random.random((2000, 6)) < 0.4)
    labels = (matrix @ random.normal(size=6) + random.normal(0, 0.3, 2000) > 0).astype(int)
    dense = {"label": labels} | {f"f{index}": values for index, values in enumerate(matrix.T, first_index)}
    tables = [
        read_table(write_libsvm(tmp_path / "rows.txt", labels, matrix, first_index)),
        read_table(write_csv(tmp_path / "rows.csv", dense)),
    ]
    scorers = [Scorer(train_locally(TrainingSpec(params={"n_estimators": 10}), table)[0]) for table in tables]
    scores = [scorer.score(all_rows(table)).probabilities for scorer in scorers for table in tables]
    assert np.mean(scores[0].argmax(axis=1) == labels) > 0.75
    assert all(np.array_equal(scores[0], other) for other in scores)
