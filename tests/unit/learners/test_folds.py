"""Stratified, grouped and forward folds."""

import numpy as np
import pytest

from shardfit.compute.numerics import derive_seed, hash_to_unit
from shardfit.errors import InvalidInputError
from shardfit.formats.table import Table
from shardfit.learners.examples import select_examples
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import plan_locally
from shardfit.training.planning import splits
from tests.support.data import all_rows, fit, held_out_folds, table_of

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=1000)
CLASSES = RANDOM.permutation(np.repeat(["a", "b", "c", "d"], [900, 88, 7, 5])).tolist()


def counts_by(folds, values):
    return np.array(
        [np.bincount(folds[np.array(values) == one], minlength=folds.max() + 1) for one in np.unique(values)]
    )


@pytest.mark.parametrize("seed", range(3))
def test_each_fold_has_its_share_of_each_class_to_within_a_row(seed):
    counts = counts_by(held_out_folds({"x": X, "y": CLASSES}, cv=5, seed=seed), CLASSES)
    assert np.ptp(counts, axis=1).max() == 1
    assert counts.sum(axis=0).tolist() == [200] * 5


def test_a_holdout_has_its_share_of_each_class_and_never_a_whole_class():
    labels = [*CLASSES[1:], "alone"]
    held_out = held_out_folds({"x": X, "y": labels}, validation_fraction=0.7) + 1
    counts = counts_by(held_out, labels)
    assert abs(counts[:, 1] - 0.7 * counts.sum(axis=1)).max() < 1
    assert held_out[-1] == 0


def test_the_seed_changes_the_folds():
    for roles in ({}, {"group": "g"}):
        rows = {"x": X, "g": np.arange(1000) // 10, "y": CLASSES}
        assert (held_out_folds(rows, cv=3, **roles) != held_out_folds(rows, cv=3, seed=1, **roles)).mean() > 0.4


@pytest.mark.parametrize("roles", [{}, {"group": "g"}, {"time": "g"}, {"group": "g", "time": "t"}])
@pytest.mark.parametrize("most", [2_000_000, 100])
def test_the_folds_do_not_depend_on_chunks_even_where_a_class_is_too_large_to_count(roles, most, monkeypatch):
    monkeypatch.setattr(splits, "_MOST_COUNTED", most)
    monkeypatch.setattr(splits, "_MOST_LISTED_GROUPS", most)
    whole = table_of({"x": X, "g": np.arange(1000) // 3, "t": np.arange(1000), "y": CLASSES})
    cut = Table(whole.schema, [50] * 20, lambda number: all_rows(whole).take(slice(50 * number, 50 * number + 50)))
    folds = held_out_folds(whole, cv=4, **roles)
    assert (folds == held_out_folds(cut, cv=4, shard_rows=77, **roles)).all()
    assert np.ptp(np.bincount(folds[folds >= 0])) < 110


def customers_with_a_random_label(rows_each=10, count=300):
    random = np.random.default_rng(0)
    who = random.permutation(np.repeat(np.arange(count), rows_each))
    traits = {f"trait{n}": random.normal(size=count)[who] for n in range(3)}
    return traits | {"customer": [f"c{one}" for one in who], "y": random.integers(0, 2, count)[who]}


def test_a_label_that_is_a_random_property_of_each_group_is_learned_only_without_the_group():
    rows = customers_with_a_random_label()
    model, grouped = fit(rows, cv=5, group="customer")
    assert grouped.metrics.cross_validation["auc"] == pytest.approx(0.5, abs=0.07)
    assert fit(rows, cv=5)[1].metrics.cross_validation["auc"] > 0.99
    assert "customer" not in [feature.name for feature in model.task.features]


@pytest.mark.parametrize("way", [{"cv": 5}, {"validation_fraction": 0.2}])
def test_a_group_stays_whole_and_rare_classes_are_still_spread(way):
    rows = customers_with_a_random_label()
    rows["y"] = np.isin(rows["customer"], [f"c{n}" for n in range(10)])
    folds = held_out_folds(rows, group="customer", **way)
    assert all(len(set(folds[np.array(rows["customer"]) == one])) == 1 for one in set(rows["customer"]))
    assert [(folds == 0).sum(), rows["y"][folds == 0].sum()] == [600, 20]


@pytest.mark.parametrize("way", [{"cv": 3}, {"validation_fraction": 0.01}, {"validation_fraction": 0.99}])
def test_very_unequal_groups_leave_no_side_empty(way):
    folds = held_out_folds({"x": X, "g": np.repeat([0.0, 1, 2], [990, 5, 5]), "y": X}, group="g", **way)
    assert len(set(folds)) == way.get("cv", 2)


def test_each_fold_in_time_is_predicted_from_the_rows_before_it_alone():
    rows = {"t": RANDOM.integers(0, 40, 1000) * 1.0, "x": X, "y": X + RANDOM.normal(size=1000)}
    folds = held_out_folds(rows, cv=4, time="t")
    model, report = fit(rows, cv=4, time="t", n_estimators=3)
    assert np.ptp(np.bincount(folds + 1)) < 50
    for fold in range(4):
        assert rows["t"][folds < fold].max() < rows["t"][folds == fold].min()
        earlier, own = (
            {name: values[chosen] for name, values in rows.items()} for chosen in (folds < fold, folds == fold)
        )
        assert fit(earlier, validation=own, n_estimators=3)[1].metrics.validation == report.folds[fold].validation
    assert model.parameters.model_dump_json() == fit(rows, n_estimators=3)[0].parameters.model_dump_json()
    is_held_out = held_out_folds(rows, validation_fraction=0.25, time="t") == 0
    assert rows["t"][~is_held_out].max() < rows["t"][is_held_out].min()
    assert is_held_out.sum() == pytest.approx(250, abs=20)


def test_with_a_group_and_a_time_only_later_rows_of_new_groups_are_validated_on():
    rows = {"t": np.arange(1000.0), "g": np.arange(1000) // 70, "x": X, "y": X}
    assert np.flatnonzero(held_out_folds(rows, validation_fraction=0.2, time="t", group="g") == 0)[0] == 840
    assert fit(rows, validation_fraction=0.2, time="t", group="g", n_estimators=1)[1].rows == 800


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cv": 5, "group": "few"}, "only 3 groups in 'few', and 5 folds need at least 5"),
        ({"cv": 3, "time": "few"}, "only 3 different times in 'few', and 3 folds need at least 4"),
        ({"cv": 2, "group": "gap"}, "row 8: column 'gap' is missing: the row needs a group"),
        ({"cv": 2, "time": "gap"}, "row 8: column 'gap' is missing: the row needs a time"),
        ({"cv": 2, "time": "word"}, "time 'word': use a column of timestamps or numbers"),
        ({"cv": 2, "group": "y"}, "group 'y': use a column of single values other than the label"),
        ({"cv": 2, "group": "fwe"}, "group 'fwe' is not a column"),
        ({"cv": 2, "group": "few", "time": "x"}, "no group of 'few' that is new in it"),
        ({"held_out_predictions": True}, "held-out predictions need cv"),
        ({"time": "few", "validation": True}, "some validation rows are no later than the last training row"),
    ],
)
def test_what_cannot_be_split_is_refused_with_the_cause(settings, message):
    rows = {
        "x": X,
        "few": np.arange(1000) % 3,
        "gap": np.where(np.arange(1000) == 7, np.nan, X),
        "word": CLASSES,
        "y": X,
    }
    with pytest.raises(InvalidInputError, match=message):
        fit(rows, **settings | ({"validation": rows} if "validation" in settings else {}))


def test_a_group_or_a_time_that_has_no_effect_gets_a_note():
    notes = fit({"x": X, "g": np.arange(1000) % 3, "y": X + 1}, group="g", time="x", n_estimators=1)[1].notes
    assert [note[:24] for note in notes] == ["The time has no effect w", "The group has no effect "]


def test_plans_with_splits_can_be_compared():
    table = table_of({"x": X, "y": CLASSES})
    plans = [plan_locally(TrainingSpec(label="y", params={"cv": 3, "seed": seed}), table) for seed in (0, 0, 1)]
    assert plans[0] == plans[1] != plans[2]


def test_a_plan_that_an_earlier_release_stored_still_holds_out_its_own_rows():
    table = table_of({"x": X, "y": CLASSES})
    plan = plan_locally(TrainingSpec(label="y", params={"validation_fraction": 0.3}), table)
    held_out = select_examples(all_rows(table), plan.model_copy(update={"split": None}), "validation").kept
    assert held_out.tolist() == np.flatnonzero(hash_to_unit(derive_seed(0, "holdout"), np.arange(1000)) < 0.3).tolist()
