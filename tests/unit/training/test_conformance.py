from collections import Counter

import pytest

from shardfit.learners.registry import LEARNERS
from tests.support.simulation import CASES, FAULTS, check

EVENTS = (*FAULTS, "rewound", "handed over")
SEEDS = range(15)


@pytest.mark.parametrize("case", [case for case in CASES if "SVM, three" not in case])
def test_no_fault_changes_the_model(case, tmp_path):
    """It stops once every kind of event has come up. The test below runs all the seeds."""
    seen = Counter()
    for seed in SEEDS:
        seen += check(case, "spread", [seed], tmp_path)
        if seed >= 3 and all(seen[event] for event in EVENTS):
            break
    assert all(seen[event] for event in EVENTS)


@pytest.mark.system
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("placement", ["spread", "single"])
def test_no_fault_changes_the_model_under_any_seed_or_placement(case, placement, tmp_path):
    seen = check(case, placement, SEEDS, tmp_path)
    assert all(seen[event] for event in EVENTS)


def test_every_learner_has_a_case():
    assert {learner for learner, _, _ in CASES.values()} == set(LEARNERS)
