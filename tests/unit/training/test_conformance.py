import pytest

from shardfit.learners.registry import LEARNERS
from tests.support.simulation import CASES, FAULTS, check


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.system] * ("SVM, three" in case)) for case in CASES]
)
@pytest.mark.parametrize("placement", ["spread", pytest.param("single", marks=pytest.mark.system)])
def test_no_fault_changes_the_model(case, placement, tmp_path):
    seen = check(case, placement, range(15), tmp_path)
    assert all(seen[event] for event in (*FAULTS, "rewound", "handed over"))


def test_every_learner_has_a_case():
    assert {learner for learner, _, _ in CASES.values()} == set(LEARNERS)
