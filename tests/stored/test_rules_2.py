"""Version 2 of the model file, the coding and the state folder, with cache version 3. These files are never rewritten.

The label is 4 for the zip 00501, plus 2 for an amount of 1.250,5, plus 1 for 9 o'clock on the clock as written.
"""

import json
import shutil
from pathlib import Path

import pytest

import shardfit

STORED = Path(__file__).parent / "rules-2"
ROWS = [
    {"zip": 501, "amount": "1.250", "time": "02/03/2024 09:00-05:00"},
    {"zip": "10001.0", "amount": "1,250", "time": "2024-07-01T10:00-04:00"},
]


def test_a_stored_model_reads_rows_by_its_rules():
    model = shardfit.load(STORED / "model.json")
    assert model.predict(ROWS) == pytest.approx([7, 0], abs=1e-9)
    assert model.coding == json.loads((STORED / "coding.json").read_text())


def test_a_stored_data_set_keeps_its_rules(processes):
    shutil.copytree(STORED / "state", processes.folder, dirs_exist_ok=True)
    processes.start(workers=1)
    (job,) = processes.http.get("/v1/jobs").json()["items"]
    for content in (processes.model_of(job["id"]), processes.model_of(processes.submit(**job["request"]))):
        assert shardfit.Model(content).predict(ROWS) == pytest.approx([7, 0], abs=1e-9)
