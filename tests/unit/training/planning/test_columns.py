import numpy as np
import pytest

from shardfit.errors import InvalidInputError
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import plan_locally
from tests.support.data import customers_for, fit, payments, read_table, table_of, write_csv, write_libsvm


def plan_of(columns, label="y", **spec):
    return plan_locally(TrainingSpec(label=label, **spec), table_of(columns))


def features_of(plan):
    return [feature.name for feature in plan.task.features]


def test_unique_ids_are_left_out_unless_they_are_named():
    random, rows = np.random.default_rng(0), 6000
    ids = {"code": [f"c{row}" for row in range(rows)], "counter": np.arange(rows), "txnId": random.choice(2**50, rows)}
    others = {"cents": random.choice(2**40, rows), "store_id": np.arange(rows) % 3000}  # unique by chance, and by day
    columns = ids | others | customers_for("churn", rows)
    model, report = fit(columns, n_estimators=1)
    assert [one.name for one in model.task.features] == [*others, "age", "income", "city", "noise"]
    assert (
        report.notes[0]
        == "Not used, being unique ids: 'code', 'counter', 'txnId'. Columns named in --features are used."
    )
    assert features_of(plan_of(columns, features=["AGE", "counter"])) == ["counter", "age"]
    assert "counter" in features_of(plan_of(columns, params={"monotone_constraints": {"counter": 1}}))
    assert "code" in features_of(plan_of(columns, learner="linear", params={"interactions": "code*city"}))


def test_the_only_feature_is_not_taken_for_an_id():
    assert features_of(plan_of({"x": np.arange(1000), "y": np.arange(1000) ** 2})) == ["x"]


def test_naming_features_equals_ignoring_the_others(tmp_path):
    columns = customers_for("churn", 300)
    named, ignored = (
        fit(columns, **one)[0] for one in ({"features": ["city", "age"]}, {"ignore": ["income", "noise"]})
    )
    assert named.to_bytes() == ignored.to_bytes()
    sparse = read_table(
        write_libsvm(tmp_path / "rows.svm", np.arange(50) % 2, np.random.default_rng(0).random((50, 4)))
    )
    assert plan_of(sparse, "label", features=["f1", "f3"]).ignored_indices == [2, 4]
    for features, message in ((["aeg"], "did you mean 'age'"), (["age", "y"], "'y' is the label")):
        with pytest.raises(InvalidInputError, match=message):
            plan_of(columns, features=features)


def test_a_column_that_gives_a_rare_label_away_draws_a_warning():
    columns = payments(60_000)
    fraud, noise = np.array(columns["outcome"]) == "fraud", np.random.default_rng(0).random(60_000)
    assert plan_of(columns, "outcome").warnings == []
    for leak in (
        np.where(fraud, noise, np.nan),
        fraud * (1 + noise),
        fraud + noise / 2,
        np.where(fraud, "closed", "open").tolist(),
    ):
        (warning,) = plan_of(columns | {"case": leak}, "outcome").warnings
        assert warning.startswith("'case' alone nearly determines the label 'outcome'")
        assert plan_of(columns | {"case": leak}, "outcome", ignore=["case"]).warnings == []


@pytest.mark.parametrize("label", ["spend", "tier"])
def test_so_does_one_that_gives_away_a_number_or_one_of_three_classes(label):
    columns, spend = customers_for(label, 2000), customers_for("spend", 2000)["y"]
    assert plan_of(columns).warnings == []
    assert "'receipt' alone" in plan_of(columns | {"receipt": np.exp(spend).round(3)}).warnings[0]


def test_the_choice_does_not_follow_the_files(tmp_path):
    columns = payments(9000) | {"case": np.arange(9000) % 7}
    for start in (0, 3000, 6000):
        write_csv(tmp_path / f"{start}.csv", {name: values[start : start + 3000] for name, values in columns.items()})
    whole, parts = plan_of(columns, "outcome"), plan_of(read_table(tmp_path), "outcome")
    assert (features_of(whole), whole.notes) == (features_of(parts), parts.notes)
