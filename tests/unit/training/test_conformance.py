from collections import Counter
from contextlib import closing

import pytest

from shardfit.learners.registry import LEARNERS
from shardfit_service.storage.documents import Records
from tests.support.simulation import CASES, FAULTS, SPREAD_FAULTS, Simulation, check, undisturbed

EVENTS = (*FAULTS, "rewound", "handed over")
SPREAD_EVENTS = (*EVENTS, *SPREAD_FAULTS, "trial", "reply through a parent")
SPREAD_EVENTS += tuple(f"{fault}, of a parent" for fault in ("kill", "freeze", "cut off", "unreachable"))
SEEDS = range(15)


@pytest.mark.parametrize("case", [case for case in CASES if "SVM, three" not in case])
def test_no_fault_changes_the_model(case, tmp_path):
    """It stops once every kind of event has come up. The test below runs all the seeds."""
    seen = Counter()
    for seed in SEEDS:
        seen += check(case, "spread", [seed], tmp_path)
        if seed >= 3 and all(seen[event] for event in SPREAD_EVENTS):
            break
    assert [event for event in SPREAD_EVENTS if not seen[event]] == []


@pytest.mark.system
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("placement", ["spread", "single"])
def test_no_fault_changes_the_model_under_any_seed_or_placement(case, placement, tmp_path):
    """A short job meets few faults, so more seeds follow until every kind of event has come up."""
    events = SPREAD_EVENTS if placement == "spread" else EVENTS
    seen = check(case, placement, SEEDS, tmp_path)
    for seed in range(len(SEEDS), 100):
        if not all(seen[event] for event in events):
            seen += check(case, placement, [seed], tmp_path)
    assert [event for event in events if not seen[event]] == []


def test_among_64_workers_no_process_receives_over_8_pushes_a_round(tmp_path):
    with closing(Records(tmp_path, "aggregator")) as records:
        simulation = Simulation("two classes", 0, records, workers=64, shard_rows=6)
        assert simulation.run_undisturbed()[0] == undisturbed("two classes")[0]
    assert len(simulation._job.leases.holders()) == 64
    assert max(simulation.pushes.values()) == 5


def test_every_learner_has_a_case():
    assert {learner for learner, _, _ in CASES.values()} == set(LEARNERS)
