import pytest

from tests.training.simulation import CASES, FAULTS, check


@pytest.mark.parametrize(("learner", "label"), CASES)
def test_no_fault_changes_the_model(learner, label, tmp_path):
    seen = check(learner, label, range(15), tmp_path)
    assert all(seen[event] for event in (*FAULTS, "rewound", "handed over"))
