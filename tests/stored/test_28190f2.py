"""What release 28190f2 wrote, with the predictions that it gave. These files are never rewritten.

Its rows have what that release read otherwise than later ones do: a pandas category of numbers, codes of 19 digits,
and timestamps in a zone, whose hours it took in UTC.
"""

import json
import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest

import shardfit

STORED = Path(__file__).parent / "28190f2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
NEW_ROWS = STORED / "new.parquet"


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_of_each_learner_predicts_as_it_did(name, tmp_path):
    model, frame = shardfit.load(STORED / name), pd.read_parquet(NEW_ROWS)
    frame.to_csv(tmp_path / "new.csv", index=False)
    for rows in (NEW_ROWS, frame, tmp_path / "new.csv", frame.to_dict("records")):
        assert model.predict_proba(rows)[:, 1] == pytest.approx(EXPECTED["models"][name], rel=1e-12)


def test_a_pickled_model_keeps_what_the_registry_said():
    model = pickle.loads((STORED / "model.pickle").read_bytes())
    assert model.predict_proba(NEW_ROWS)[:, 1] == pytest.approx(EXPECTED["models"]["gbt.json"], rel=1e-12)
    assert (model.id, model.info.dataset.rows, model.info.task.rules) == (model.info.id, 120, None)
    assert json.loads(model.info.model_dump_json())["learner"] == "gbt"


@pytest.mark.parametrize("name", EXPECTED["estimators"])
def test_a_pickled_estimator_predicts_as_it_did(name):
    estimator, expected = pickle.loads((STORED / name).read_bytes()), EXPECTED["estimators"][name]
    rows = pd.read_parquet(NEW_ROWS).drop(columns="y")
    assert estimator.predict(rows).tolist() == expected["predict"]
    assert estimator.predict_proba(rows)[:, 1] == pytest.approx(expected["predict_proba"], rel=1e-12)
    assert repr(estimator).startswith(type(estimator).__name__)
    assert estimator.metrics_.train["auc"] == expected["auc"]


@pytest.mark.parametrize(("cache", "datasplits"), [("kept", 1), ("evicted", 1), ("kept", 3)])
def test_a_state_folder_keeps_its_finished_job_and_resumes_its_running_one(processes, cache, datasplits):
    shutil.copytree(STORED / "state", processes.folder, dirs_exist_ok=True)
    if cache == "evicted":
        shutil.rmtree(processes.folder / "datasplit" / "cache")
    processes.start(workers=1, datasplits=datasplits)
    running, finished = processes.http.get("/v1/jobs").json()["items"]
    for role, job in (("running", running), ("finished", finished)):
        chances = shardfit.Model(processes.model_of(job["id"])).predict_proba(NEW_ROWS)[:, 1]
        assert chances == pytest.approx(EXPECTED["jobs"][role], rel=1e-12)
    assert [event["step"] for event in processes.events(running["id"], "resumed")] == [35]
