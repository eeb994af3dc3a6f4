"""Offsets, groups, times, queries, quantiles and custom losses give one result by every way in."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from fastapi.testclient import TestClient

import shardfit
from shardfit.sklearn import AutoClassifier, BoostingClassifier, BoostingRanker, BoostingRegressor, LinearRegressor
from shardfit_cli.commands.serve import ServeSettings, create_app
from tests.support.commands import run, succeed
from tests.support.data import customers_for, queries, reviews

WHEN = pd.date_range("2021-01-01", periods=400, freq="3D")
FRAME = pd.DataFrame(customers_for("visits", 400, finite=True)).drop(columns="noise")
FRAME = FRAME.assign(
    years=np.arange(400) % 8 / 4 + 0.25, who=np.arange(400) // 8, when=WHEN, note=reviews(400)["review"]
)
TREES = {"n_estimators": 4, "task": "regression"}
CASES = {
    "exposure": (BoostingRegressor, FRAME, {"exposure": "years", "group": "who"}, TREES | {"cv": 3}),
    "linear": (
        LinearRegressor,
        FRAME,
        {"offset": "years", "time": "when"},
        {"loss": "tweedie", "max_iter": 5, "cv": 2},
    ),
    "quantiles": (
        BoostingRegressor,
        FRAME,
        {"time": "when"},
        TREES | {"loss": "quantile", "quantile_alpha": [0.1, 0.5, 0.9], "validation_fraction": 0.3},
    ),
    "calibrated": (
        BoostingClassifier,
        FRAME.assign(y=np.where(FRAME.y > 1, "=many", "few")),
        {"group": "who"},
        {"n_estimators": 4, "cv": 2, "calibrate": True, "tune_threshold": "f1"},
    ),
    "auto": (
        AutoClassifier,
        FRAME.assign(y=np.where(FRAME.y > 1, "many", "few")),
        {"group": "who"},
        {"effort": "quick", "cv": 2},
    ),
    "ranking": (BoostingRanker, pd.DataFrame(queries(40)), {"group": "query"}, TREES | {"cv": 2, "eval_at": 3}),
}


@pytest.fixture(scope="module")
def client(shared_cluster):
    with shardfit.Client(shared_cluster.url) as client:
        yield client


@pytest.mark.parametrize("case", CASES)
def test_every_way_in_gives_the_same_model_and_predictions(case, shared_cluster, client, tmp_path):
    estimator, frame, roles, settings = CASES[case]
    frame = frame.rename(columns={"y": "label"})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    own = {name: value for name, value in settings.items() if name != "task"}
    fitted = estimator(**own).fit(frame.drop(columns="label"), frame.label, held_out_predictions=True, **roles)
    settings = settings | ({"loss": "lambdarank"} if case == "ranking" else {})
    learner = fitted.model_.learner

    flags = [f"--{role}={name}" for role, name in roles.items()] + [f"--learner={learner}"]
    flags += [f"--param={name}={json.dumps(value)}" for name, value in settings.items()]
    for name, place in (("here", []), ("there", ["--url", shared_cluster.url, "--placement=spread"])):
        files = "--out", tmp_path / f"{name}.json", "--held-out-predictions", tmp_path / f"{name}.csv"
        assert (done := run("train", path, *flags, *place, *files)).returncode == 0, done.stderr
        assert (tmp_path / f"{name}.json").read_bytes() == fitted.model_.to_bytes()
    assert (tmp_path / "here.csv").read_bytes() == (tmp_path / "there.csv").read_bytes()

    job = client.train(frame, learner=learner, placement="single", held_out_predictions=True, **roles, **settings)
    model = job.wait(progress=False)
    assert (model.to_bytes(), model.metrics) == (fitted.model_.to_bytes(), fitted.metrics_)
    assert job.held_out_predictions() == fitted.held_out_predictions_
    route = f"/v1/jobs/{job.id}/held-out-predictions"
    assert shared_cluster.http.get(route).content == (tmp_path / "here.csv").read_bytes()
    assert "\n=" not in (tmp_path / "here.csv").read_text().replace(",", "\n")

    expected = model.predict(frame)
    written = pd.read_csv(
        io.StringIO(run("predict", tmp_path / "here.json", path).stdout), float_precision="round_trip"
    )
    answers = client.predict(model, frame.to_dict("records")).predictions
    if case == "quantiles":
        assert (written[["q_0.1", "q_0.5", "q_0.9"]].to_numpy() == expected).all()
        assert [list(one.quantiles.values()) for one in answers] == expected.tolist()
    else:
        assert [one.prediction for one in answers] == expected.tolist()
    evaluated = json.loads(run("evaluate", tmp_path / "here.json", path, "--json").stdout)["metrics"]
    assert evaluated == model.evaluate(frame)
    assert run("describe", tmp_path / "here.json").returncode == 0
    client.delete(job)
    assert shared_cluster.http.get(route).status_code == 404


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_an_estimator_takes_the_roles_as_values(convert, shared_cluster):
    rows = queries(40)
    x, y, years = convert(np.c_[rows["a"], rows["b"]]), rows["y"], 1 + np.arange(len(rows["y"])) % 3
    for url in (None, shared_cluster.url):
        counts = BoostingRegressor(n_estimators=3, url=url).fit(
            x, y, exposure=years, eval_set=(x, y, {"exposure": years})
        )
        np.testing.assert_allclose(
            counts.predict(x, exposure=years), years * counts.predict(x, exposure=np.ones_like(y))
        )
        assert counts.metrics_.validation == pytest.approx(counts.metrics_.train)
        with pytest.raises(shardfit.InvalidInputError, match="fitted with an exposure, so it needs one"):
            counts.predict(x)
        ranker = BoostingRanker(n_estimators=3, url=url).fit(x, y, group=rows["query"])
        assert ranker.score(x, y, rows["query"]) == pytest.approx(ranker.metrics_.train["ndcg"])


LOSS_MODULE = """
def expectile(labels, margins):
    weights = 0.1 + 0.8 * (labels > margins)
    return weights * (margins - labels), weights
"""


def test_a_custom_loss_reaches_a_cluster_only_as_an_installed_entry_point(shared_cluster, tmp_path, monkeypatch):
    (tmp_path / "my_losses.py").write_text(LOSS_MODULE)
    (info := tmp_path / "my_losses-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-losses\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[shardfit.losses]\nexpectile = my_losses:expectile\n")
    x, y = FRAME[["age", "city"]], FRAME.y
    on_cluster = BoostingRegressor(n_estimators=3, loss="custom:expectile", url=shared_cluster.url)
    with pytest.raises(shardfit.JobFailedError, match="the worker has no entry point 'expectile'"):
        on_cluster.fit(x, y)
    monkeypatch.syspath_prepend(tmp_path)
    from my_losses import expectile

    here = BoostingRegressor(n_estimators=3, loss=expectile).fit(x, y)
    assert on_cluster.fit(x, y).model_.to_bytes() == here.model_.to_bytes()
    with pytest.raises(shardfit.InvalidInputError, match="code never travels to a cluster"):
        here.set_params(url=shared_cluster.url).fit(x, y)


def test_a_model_with_an_exposure_is_served(tmp_path):
    fitted = BoostingRegressor(n_estimators=2).fit(FRAME[["age", "years"]], FRAME.y, exposure="years")
    fitted.model_.save(path := tmp_path / "model.json")
    with TestClient(create_app(path, ServeSettings()), base_url="http://localhost") as http:
        reply = http.post("/v1/models/model/predict", json={"rows": [{"age": 30, "years": 2}]}).json()
    assert reply["predictions"][0]["value"] == fitted.predict(pd.DataFrame({"age": [30.0], "years": [2.0]}))[0]


def test_the_export_of_a_calibrated_model_says_how_to_scale_its_offset(tmp_path):
    import xgboost

    rows = FRAME[["age", "years"]]
    model = BoostingClassifier(n_estimators=4, calibrate=True).fit(rows, FRAME.y > 1, offset="years").model_
    slope = model.calibration["slope"]
    with pytest.warns(shardfit.ShardfitWarning, match=f"times the calibration's slope of {slope}"):
        model.export("xgboost", path := tmp_path / "model.json")
    matrix = xgboost.DMatrix(rows[["age"]], base_margin=slope * rows.years)
    margins = xgboost.Booster(model_file=path).predict(matrix, output_margin=True)
    np.testing.assert_allclose(margins, model.decision_function(rows), atol=1e-5)


def test_queries_to_evaluate_may_have_ids_of_another_kind():
    frame = pd.DataFrame(queries(40))
    ranker = BoostingRanker(n_estimators=3).fit(frame.drop(columns="y"), frame.y, group="query")
    numbers = pd.factorize(frame["query"])[0]
    for ids in (numbers + 2**60, [f"q{number}" for number in numbers]):
        assert ranker.model_.evaluate(frame.assign(query=ids).drop(columns="y"), frame.y) == ranker.model_.evaluate(
            frame.drop(columns="y"), frame.y
        )


def test_validation_queries_too_large_to_tell_apart_are_refused():
    frame = pd.DataFrame(queries(40))
    rows, ids = frame.drop(columns=["y", "query"]), pd.factorize(frame["query"])[0]
    with pytest.raises(shardfit.InvalidInputError, match="categorical"):
        BoostingRanker(n_estimators=3).fit(rows, frame.y, group=ids, eval_set=(rows, frame.y, {"group": ids + 2**60}))


def test_a_job_that_goes_on_keeps_the_group_and_the_time_of_its_holdout(tmp_path):
    FRAME.assign(day=np.arange(400))[["age", "who", "day", "y"]].to_csv(path := tmp_path / "rows.csv", index=False)
    common = ["train", path, "--label", "y", "--param", "n_estimators=2", "--held-out-predictions"]
    roles = ["--group", "who", "--time", "day", "--param", "validation_fraction=0.2", "--param", "task=regression"]
    run(*common, tmp_path / "first.csv", *roles, "--out", tmp_path / "first.json")
    run(*common, tmp_path / "second.csv", "--init-model", tmp_path / "first.json", "--out", tmp_path / "second.json")
    assert pd.read_csv(tmp_path / "second.csv").row.tolist() == list(range(321, 401))
    assert shardfit.load(tmp_path / "second.json").features == ["age", "day"]


@pytest.mark.parametrize("exposure", ["years", "YEARS", FRAME.years])
def test_a_frames_own_column_in_a_role_is_no_feature_however_it_is_named(exposure):
    rows = FRAME[["age", "years"]]
    fitted = BoostingRegressor(n_estimators=2).fit(rows, FRAME.y, exposure=exposure)
    assert fitted.model_.features == ["age"]
    np.testing.assert_allclose(fitted.predict(rows, exposure=1) * rows.years, fitted.predict(rows))


def test_models_with_exposures_or_quantiles_can_be_scored():
    rows, years = FRAME[["age"]], FRAME.years.to_numpy()
    assert 0 < BoostingRegressor().fit(rows, FRAME.y).score(rows, FRAME.y) < 1
    assert BoostingRegressor().fit(rows, FRAME.y, exposure=years).score(rows, FRAME.y, exposure=years) < 1
    band = BoostingRegressor(n_estimators=3, loss="quantile", quantile_alpha=[0.1, 0.5], calibrate=False)
    errors = band.fit(rows, FRAME.y).predict(rows)[:, 1] - FRAME.y
    assert band.score(rows, FRAME.y) == pytest.approx(1 - np.square(errors).mean() / FRAME.y.var(ddof=0))


def test_a_fit_replaces_all_that_was_learned_and_unchanged_settings_replace_nothing():
    rows, labels = FRAME[["age"]], FRAME.y > 1
    fitted = BoostingClassifier(n_estimators=2, cv=2, tune_threshold="f1").fit(rows, labels, held_out_predictions=True)
    assert fitted.set_params(**fitted.get_params()).model_.threshold
    assert not hasattr(fitted.fit(rows, labels), "held_out_predictions_")


@pytest.mark.parametrize("qids", [["qid:1"], ["qid:1", ""]])
def test_a_qid_that_cannot_make_folds_is_passed_over_unless_it_is_asked_for(qids, tmp_path):
    (path := tmp_path / "rows.svm").write_text("".join(f"{i % 2} {qids[i % len(qids)]} 1:{i}\n" for i in range(40)))
    assert "mean of 2 folds" in succeed("train", path, "--param", "cv=2", "--out", tmp_path / "model.json")
