"""What earlier releases stored. These files are never rewritten: a new format version adds new ones."""

import json
import shutil
from pathlib import Path

import pytest

from shardfit.learners._model import Model
from shardfit.learners._scoring import Scorer

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["predictions"])
def test_a_stored_model_predicts_as_it_did(name):
    scored = Scorer(Model.from_bytes((HERE / name).read_bytes())).score_records(EXPECTED["rows"])
    values = [one.probabilities["yes"] if one.probabilities else one.prediction for one in scored]
    assert values == pytest.approx(EXPECTED["predictions"][name], rel=1e-12)


@pytest.mark.parametrize("state", sorted(path.name for path in HERE.glob("state-*")))
def test_a_stored_state_folder_opens_whole(processes, state):
    shutil.copytree(HERE / state, processes.folder, dirs_exist_ok=True)
    processes.start(workers=1)
    (dataset,), (job,), (model,) = (
        processes.http.get(f"/v1/{kind}").json()["items"] for kind in ("datasets", "jobs", "models")
    )
    assert (dataset["rows"], job["state"], job["model"]) == (60, "succeeded", model["id"])
    assert processes.http.get(f"/v1/jobs/{job['id']}/events").json()["items"][-1]["message"] == "succeeded"
    assert processes.http.post(f"/v1/models/{model['id']}/predict", json={"rows": EXPECTED["rows"]}).is_success
    again = processes.finish(processes.submit(**job["request"]))
    assert (again["state"], again["rows"]) == ("succeeded", 60)
