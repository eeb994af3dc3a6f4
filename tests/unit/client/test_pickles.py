"""New pickles name only public classes, so that modules can move without breaking them."""

import io
import pickle

import pandas as pd
import pytest

import shardfit
import shardfit.sklearn
from tests.support.commands import ROOT

STORED = ROOT / "tests/stored/28190f2"
PUBLIC = {"shardfit": shardfit.__all__, "shardfit.sklearn": shardfit.sklearn.__all__}
ROWS = pd.DataFrame({"x": range(40), "shop": ["a", "b"] * 20})


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.startswith("numpy") or name in PUBLIC.get(module, ()), f"{module}.{name} is not public"
        return super().find_class(module, name)


def round_trip(value):
    return PublicUnpickler(io.BytesIO(pickle.dumps(value))).load()


def test_a_model_keeps_its_bytes_and_what_the_registry_said():
    model = pickle.loads((STORED / "model.pickle").read_bytes())
    copy = round_trip(model)
    assert copy.to_bytes() == model.to_bytes()
    assert isinstance(copy.info, shardfit.ModelInfo)
    assert copy.info.model_dump() == model.info.model_dump()
    assert round_trip(shardfit.Model(model.to_bytes())).info is None


@pytest.mark.parametrize("name", shardfit.sklearn.__all__)
def test_a_fitted_estimator_keeps_its_predictions_and_metrics(name):
    estimator = getattr(shardfit.sklearn, name)(**({"effort": "quick", "cv": 2} if name.startswith("Auto") else {}))
    assert round_trip(estimator).get_params() == estimator.get_params()
    estimator.fit(ROWS, [0] * 20 + [1] * 20, group=[0] * 40 if "Ranker" in name else None)
    copy = round_trip(estimator)
    assert copy.predict(ROWS).tolist() == estimator.predict(ROWS).tolist()
    assert isinstance(estimator.metrics_, shardfit.Metrics)
    assert copy.metrics_ == estimator.metrics_


def test_every_public_name_can_be_imported():
    for name in shardfit.__all__:
        assert getattr(shardfit, name)
    assert shardfit.JobInfo is not shardfit.Job
