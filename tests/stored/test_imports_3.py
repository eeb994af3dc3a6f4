"""Version 3 of the model file, with an origin or with summaries. These files are never rewritten."""

import json
from pathlib import Path

import numpy as np
import pytest

import shardfit

STORED = Path(__file__).parent / "imports-3"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("library", EXPECTED["predictions"])
def test_a_stored_import_gives_its_makers_predictions(library):
    predictions = shardfit.load(STORED / f"{library}.json").predict(EXPECTED["rows"])
    np.testing.assert_allclose(predictions, EXPECTED["predictions"][library], atol=1e-6)


def test_a_stored_model_measures_drift():
    columns = shardfit.load(STORED / "summarised.json").drift(EXPECTED["rows"])["columns"]
    assert columns == [pytest.approx(column) for column in EXPECTED["drift"]["columns"]]
