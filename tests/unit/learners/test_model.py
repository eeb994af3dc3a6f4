import json

import pytest

from shardfit.errors import InvalidInputError
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from tests.support.data import customers, fit, predict

RECORD = {"age": 30, "income": None, "city": "city 3", "noise": 0.5}


@pytest.fixture(scope="module")
def model():
    return fit(customers(1000), "churn", ignore=["spend"], n_estimators=5)[0]


def test_loading_and_saving_changes_no_byte(model):
    assert load_model(model.to_bytes()).to_bytes() == model.to_bytes()


@pytest.mark.parametrize(
    ("array", "value"),
    [("feature", 99), ("feature", -2), ("left", 0), ("left", 10**6), ("categories", 300), ("categories", -1),
     ("tree_offsets", 1), ("category_offsets", 5), ("value", None), ("threshold", None), ("missing_left", 2)],
)  # fmt: skip
def test_a_damaged_model_is_refused_before_a_kernel_reads_it(model, array, value):
    fields = json.loads(model.to_bytes())
    fields["parameters"][array][0] = value
    with pytest.raises(InvalidInputError, match="the model is damaged"):
        load_model(json.dumps(fields).encode())


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(b"a,b\n", "not a shardfit model"), (b"[]", "not a shardfit model"),
     (b'{"format": "shardfit-model", "version": 99}', "upgrade shardfit")],
)  # fmt: skip
def test_other_files_are_refused(content, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        load_model(content)


def test_records_are_matched_by_name_and_score_like_columns(model):
    rows = customers(1)
    record = {"extra": "x"} | {
        name: rows[name][0] if name == "city" else float(rows[name][0]) for name in reversed(RECORD)
    }
    (scored,), _ = Scorer(model).score_records([record])
    assert scored.probabilities["yes"] == predict(model, rows)[0]
    assert scored.prediction == max(scored.probabilities, key=scored.probabilities.get)


@pytest.mark.parametrize(
    ("record", "complaint"),
    [
        ({"age": 30}, "rows.1: 'income' is absent"),
        (RECORD | {"age": "old"}, "rows.1: column 'age': 'old' is not a number"),
    ],
)
def test_a_bad_record_is_named(model, record, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        Scorer(model).score_records([RECORD, record])
