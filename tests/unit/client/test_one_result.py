"""The command line, Client, Model and the estimators offer the same options, and say the same notes."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, log_loss, mean_pinball_loss, roc_auc_score

import shardfit
from shardfit.sklearn import BoostingClassifier
from tests.support.commands import run
from tests.support.data import customers_for, fit, write_csv

FRAME = pd.DataFrame(customers_for("churn", 600, finite=True))
WEIGHTS = np.arange(600) % 4


@pytest.fixture(scope="module")
def client(shared_cluster):
    with shardfit.Client(shared_cluster.url) as client:
        yield client


def local_model(label="churn", **settings):
    return shardfit.Model(fit(customers_for(label, 600, finite=True), **{"n_estimators": 5} | settings)[0].to_bytes())


def notes_of(call):
    with pytest.warns(shardfit.ShardfitWarning) as caught:
        call()
    return [str(one.message) for one in caught]


def test_a_threshold_takes_effect_and_is_saved(client, tmp_path):
    model = client.train(FRAME, "y", n_estimators=5).wait(progress=False)
    before, chances = model.predict(FRAME), model.predict_proba(FRAME)[:, 1]
    model.threshold = 0.4
    model.save(tmp_path / "model.json")
    expected = np.where(chances >= 0.4, "yes", "no")
    assert (expected != before).any()
    for same in (model, shardfit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert (same.threshold, same.params["threshold"], same.predict(FRAME).tolist()) == (0.4, 0.4, expected.tolist())
    assert [one.label for one in client.predict(model, FRAME.to_dict("records")).predictions] == expected.tolist()
    assert model.to_bytes() == client.train(FRAME, "y", n_estimators=5, threshold=0.4).wait(progress=False).to_bytes()

    estimator = BoostingClassifier(n_estimators=5).fit(FRAME.drop(columns="y"), FRAME["y"]).set_params(threshold=0.4)
    assert estimator.predict(FRAME.drop(columns="y")).tolist() == expected.tolist()


def test_assigning_to_what_cannot_change_is_an_error(client):
    model = local_model()
    for name in ("label", "learner", "task", "params", "classes", "features", "id", "metrics", "learning_rate"):
        with pytest.raises(AttributeError, match=f"{name} cannot be changed"):
            setattr(model, name, None)
    with pytest.raises(TypeError, match="cannot be changed"):
        model.params["threshold"] = 0.1
    with pytest.raises(AttributeError):
        client.url = "http://127.0.0.1:1"
    for wrong, threshold, message in ((model, 1.5, "less than 1"), (local_model("spend"), 0.5, "needs two classes")):
        with pytest.raises(shardfit.InvalidInputError, match=message):
            wrong.threshold = threshold
        assert wrong.threshold is None
    assert json.loads(json.dumps(model.params))["n_estimators"] == 5


def test_evaluate_takes_weights_a_threshold_and_a_condition(tmp_path):
    model, chosen = local_model(), FRAME["age"] > 30
    metrics = model.evaluate(FRAME, weight=WEIGHTS, threshold=0.4, where="age > 30")
    truth, chances, weights = FRAME["y"][chosen] == "yes", model.predict_proba(FRAME)[chosen, 1], WEIGHTS[chosen]
    assert metrics["auc"] == pytest.approx(roc_auc_score(truth, chances, sample_weight=weights))
    assert metrics["logloss"] == pytest.approx(log_loss(truth, chances, sample_weight=weights))
    assert metrics["f1"] == pytest.approx(f1_score(truth, chances >= 0.4, sample_weight=weights))
    assert (model.predict_proba(FRAME, where="age > 30")[:, 1] == chances).all()

    model.save(tmp_path / "model.json")
    path = write_csv(tmp_path / "rows.csv", customers_for("churn", 600, finite=True) | {"w": WEIGHTS})
    printed = run(
        "evaluate", tmp_path / "model.json", path, "--weight=w", "--threshold=0.4", "--where=age>30", "--json"
    )
    assert json.loads(printed.stdout)["metrics"] == model.evaluate(path, weight="w", threshold=0.4, where="age > 30")
    assert json.loads(printed.stdout)["metrics"] == pytest.approx(metrics)

    amounts, model = customers_for("spend", 600, finite=True), local_model("spend", loss="quantile", quantile_alpha=0.8)
    expected = mean_pinball_loss(amounts["y"], model.predict(amounts), sample_weight=WEIGHTS, alpha=0.8)
    assert model.evaluate(amounts, weight=WEIGHTS)["pinball"] == pytest.approx(expected)


def test_an_export_is_that_of_the_command(tmp_path):
    model = local_model(threshold=0.3)
    model.save(tmp_path / "model.json")
    printed = run("export", tmp_path / "model.json", "--to=xgboost", "--out", tmp_path / "command.json")
    notes = notes_of(lambda: model.export("xgboost", tmp_path / "python.json"))
    assert printed.stderr.splitlines() == [f"note: {note}" for note in notes]
    assert "holds no threshold" in notes[-1]
    for ending in (".json", ".json.coding.json"):
        assert (tmp_path / f"python{ending}").read_bytes() == (tmp_path / f"command{ending}").read_bytes()
    assert model.coding == json.loads((tmp_path / "command.json.coding.json").read_bytes())


def test_a_data_sets_condition_and_options_are_combined_or_refused(client, tmp_path):
    (tmp_path / "rows.csv").write_text("".join(f"{row};00{row % 2};{row % 3}\n" for row in range(1200)))
    options = {"names": ["n", "code", "y"], "kinds": {"code": "categorical"}}
    half = client.upload(tmp_path / "rows.csv", where="n < 600", options=options)
    again, quarter = client.upload(half), client.upload(half, where="code = '001'", options={"kinds": {"y": "text"}})
    client.delete(half)
    assert (again.rows, again.columns) == (600, half.columns)
    assert (quarter.rows, [one.kind for one in quarter.columns]) == (300, ["numeric", "categorical", "text"])
    assert client.upload(quarter, where="n < 100", refresh=True).rows == 50
    for dropped in ({"options": {"missing": ["0"]}}, {"where": "n < 5"}, {"refresh": True}):
        with pytest.raises(shardfit.InvalidInputError, match="to upload"):
            client.train(again, "y", **dropped)


def test_a_jobs_notes_and_warnings_reach_python(shared_cluster, client, tmp_path):
    X = FRAME.drop(columns="y").assign(review=[f"this is review number {row}" for row in range(600)], later=FRAME["y"])
    here, there = (
        notes_of(lambda url=url: BoostingClassifier(n_estimators=2, url=url).fit(X, FRAME["y"]))
        for url in (None, shared_cluster.url)
    )
    assert here == there == notes_of(lambda: client.train(X, list(FRAME["y"]), n_estimators=2).wait(progress=False))
    assert [note[:27] for note in here] == ["Learned as free text, from ", "'later' alone nearly determ"]


def test_every_way_of_scoring_says_the_same_notes(shared_cluster, client, tmp_path):
    model, rows = local_model(), FRAME[:3].assign(city=["Atlantis", "city 1", "NA"])
    model.save(tmp_path / "model.json")
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    expected = ["Rows with a category that the model does not know: 1 in 'city'."]
    out = shared_cluster.results / "with-notes"
    for call in (
        lambda: model.predict(rows),
        lambda: model.evaluate(path),
        lambda: client.predict(model, rows.to_dict("records")),
        lambda: client.score(model, rows[model.features].to_numpy(), str(out), decision=True).wait(progress=False),
    ):
        assert notes_of(call) == expected
    rows = rows.assign(city=[None, "city 1", None])
    assert pd.read_csv(out / "part-00000.csv")["decision"].tolist() == pytest.approx(model.decision_function(rows))
    assert run("predict", tmp_path / "model.json", path).stderr == f"note: {expected[0]}\n"
