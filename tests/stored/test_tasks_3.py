"""Version 3 of the model file, the coding and the state folder. These files are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardfit

STORED = Path(__file__).parent / "tasks-3"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["margins"])
def test_a_stored_model_gives_its_margins(name):
    margins = shardfit.load(STORED / f"{name}.json").decision_function(EXPECTED["rows"])
    np.testing.assert_allclose(margins, EXPECTED["margins"][name], rtol=1e-12)


def test_a_stored_model_has_its_coding():
    assert shardfit.load(STORED / "exposure.json").coding == json.loads((STORED / "coding.json").read_text())


def test_a_stored_job_has_its_held_out_predictions(own_cluster):
    shutil.copytree(STORED / "state", own_cluster.folder, dirs_exist_ok=True)
    own_cluster.start(workers=1)
    (job,) = own_cluster.http.get("/v1/jobs").json()["items"]
    assert (job["request"]["group"], job["request"]["exposure"]) == ("who", "years")
    assert own_cluster.http.get(f"/v1/jobs/{job['id']}/held-out-predictions").text == EXPECTED["held_out"]
