"""The manual's two generated clients, against a live cluster."""

import json
import re
import shutil

import numpy as np
import pytest

from tests.support.commands import ROOT, code_under, run_in_bash
from tests.support.data import customers, fit, predict, write_csv


@pytest.mark.system
@pytest.mark.parametrize("language", ["Python", "TypeScript"])
def test_it_is_generated_without_a_warning_and_makes_its_tour(shared_cluster, tmp_path, language, capfd):
    rows = {name: values for name, values in customers(500).items() if name not in ("noise", "spend")}
    env = {"SPEC": str(ROOT / "openapi/aggregator.json"), "URL": shared_cluster.url}
    env["CSV"] = str(write_csv(tmp_path / "rows.csv", rows))
    folder = shutil.copytree(ROOT / "examples/clients", tmp_path / "clients")
    printed = run_in_bash(code_under("docs/clients.md", language), folder, env | {"PIP_QUIET": "2"})
    assert not re.search("(?i)warn|⚠", printed + capfd.readouterr().err)
    result, model = (
        json.loads(printed.splitlines()[-1]),
        fit(rows, "churn", learner="forest", n_estimators=3, max_depth=4, validation_fraction=0.2)[0],
    )
    assert shared_cluster.http.get(f"/v1/models/{result['model']}/file").content == model.to_bytes()
    (expected,) = predict(model, {"age": np.array([30]), "income": np.array([np.nan]), "city": ["city 3"]})
    assert (result["yes"], result["w"]) == (expected, [1, 2])
    assert result["found"] == ["A copy", 100, 12, 500]
