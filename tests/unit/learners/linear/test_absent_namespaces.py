"""Notes on interactions that name a namespace which no training row has."""

import numpy as np
import pytest

from tests.support.data import fit, read_table, write_libsvm
from tests.unit.learners.linear.test_online import write_lines

# Only the last row has `late`. `zero` has no feature that counts, and `void` is in no training row.
LINES = [f"{row % 3} |user u{row % 5} |item i{row % 3} |zero z:0" for row in range(40)]
LINES += ["|void v", "1 |user u1 |late x"]
SOLVERS = [
    {"solver": "lbfgs"},
    {"solver": "sgd", "bits": 1},  # where every feature collides with an earlier one
    {"solver": "ftrl", "passes": 3, "replicas": 4},
]


def train(table, label=None, **params):
    model, report = fit(table, label, learner="linear", **params)
    return model, [note for note in report.notes if "interaction" in note]


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver["solver"])
def test_each_absent_namespace_gets_one_note_and_changes_no_weight(tmp_path, solver):
    table = write_lines(tmp_path, LINES)
    plain, none = train(table, interactions=["ui", "l:"], shard_rows=7, **solver)
    model, notes = train(
        table, interactions=["ui", "l:", "uz", "z:", "uiv", "user*étage", " u"], shard_rows=7, **solver
    )
    assert none == []
    assert [note.removeprefix("Nothing is learned for the interaction(s) ") for note in notes] == [
        "' u': no training row has a feature in the namespace without a name.",
        "'uiv': no training row has a feature in a namespace that begins with 'v'.",
        "'uz', 'z:': no training row has a feature in a namespace that begins with 'z'.",
        "'user*étage': no training row has a feature in a namespace that begins with 'é'.",
    ]
    assert model.parameters.values.tobytes() == plain.parameters.values.tobytes()


def test_a_namespace_that_only_one_fold_lacks_gets_no_note(tmp_path):
    (note,) = train(write_lines(tmp_path, LINES), interactions="ul,ux", cv=2)[1]
    assert "'ux'" in note


def test_a_column_without_features_gets_a_note():
    columns = {"age": np.arange(30.0), "shop": ["a", "b"] * 15, "city": ["Oslo"] * 30, "y": np.arange(30.0) ** 2}
    assert train(columns, "y", interactions="age*shop,age*city")[1] == [
        "Nothing is learned for the interaction(s) 'age*city': no training row has a feature from the column 'city'."
    ]


def test_libsvms_one_namespace_always_occurs(tmp_path):
    x = np.random.default_rng(0).integers(0, 3, (30, 4))
    table = read_table(write_libsvm(tmp_path / "rows.libsvm", x.sum(axis=1) / 7, x))
    assert train(table, interactions=["::", " :"])[1] == []
