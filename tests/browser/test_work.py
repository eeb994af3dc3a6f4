"""Each page's real work."""

import csv
import json
import re

import lightgbm
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.steps import (
    MARKUP,
    TOKEN,
    alert,
    button,
    downloaded,
    fact,
    field,
    read_chart,
    sign_in,
    tab_to,
    train,
    upload_customers,
)
from tests.support.commands import run_in_bash, succeed
from tests.support.data import customers_for, write_csv

pytestmark = pytest.mark.system


def test_from_a_file_to_scored_rows_by_keyboard_with_markup_shown_as_text(page, cluster, tmp_path):
    rows = customers_for("churn", 800, finite=True)
    rows = {f"{MARKUP}y": [f"{MARKUP}{one}" for one in rows.pop("y")], f"{MARKUP}age": rows.pop("age"), **rows}
    path = write_csv(tmp_path / f"{MARKUP}.csv", rows)
    sign_in(page, "/", "wrong")
    expect(page.get_by_text("That token was refused.")).to_be_visible()
    sign_in(page, None)
    tab_to(page, page.get_by_role("link", name="Data sets")).press("Enter")
    tab_to(page, field(page, "File")).set_input_files(path)
    tab_to(page, button(page, "Upload")).press("Enter")
    expect(page.get_by_role("columnheader", name=f"{MARKUP}age numeric")).to_be_visible()

    tab_to(page, field(page, "Label")).press("ArrowDown")
    expect(field(page, "Task")).to_contain_text("From the label: classification")
    tab_to(page, field(page, "Name")).press_sequentially(MARKUP)
    tab_to(page, page.get_by_role("checkbox", name="noise")).press("Space")
    tab_to(page, field(page, "max_depth")).press_sequentially("deep\n")
    expect(alert(page, "max_depth")).to_be_visible()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("3\n")
    expect(fact(page, "Held-out rows")).to_have_text("160")
    expect(fact(page, "Left out")).to_have_text("noise")
    tab_to(page, fact(page, "Model").get_by_role("link", name=MARKUP)).press("Enter")

    model = fact(page, "Id").filter(has_text="model-").inner_text()
    saved = downloaded(page, tab_to(page, button(page, "Download model")))
    assert saved.read_bytes() == cluster.http.get(f"/v1/models/{model}/file").content
    tab_to(page, field(page, "File")).set_input_files(path)
    tab_to(page, field(page, "Columns to copy")).press_sequentially("noise")
    tab_to(page, button(page, "Score")).press("Enter")
    scores = downloaded(page, tab_to(page, button(page, "Download scores")))
    assert scores.read_text() == succeed("predict", saved, path, "--keep", "noise")
    expect(page.get_by_role("row", name=f"{MARKUP}age 0.000")).to_be_visible()

    tab_to(page, field(page, f"{MARKUP}age")).press_sequentially("85\n")
    request = {"rows": [dict.fromkeys(rows) | {f"{MARKUP}age": 85}], "explain": True}
    (answer,) = cluster.http.post(f"/v1/models/{model}/predict", json=request).json()["predictions"]
    expect(page.get_by_role("status")).to_contain_text(f"Prediction{answer['label']}")
    expect(page.get_by_role("status")).to_contain_text(f"{answer['probabilities'][answer['label']]:.4g}")
    ((_, reasons),) = read_chart(page, "Why this row got its answer")["series"]
    assert sorted(reasons) == sorted(answer["contributions"][0]["features"].values())
    for tab in ("Models", "Jobs", "Data sets"):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.get_by_role("heading", name=tab, exact=True)).to_be_focused()
        expect(page.get_by_role("cell", name=f"{MARKUP}.csv", exact=True).first).to_be_visible()
        assert page.locator("img").count() == 0


def test_an_error_offers_its_option_and_the_rows_show_how_they_were_read(page, tmp_path):
    (path := tmp_path / "days.csv").write_text("day,paid,y\n01/02/2024,true,1.5\n03/04/2024,,2\n")
    sign_in(page, "/#/datasets")
    field(page, "File").set_input_files(path)
    button(page, "Upload").click()
    field(page.get_by_role("group", name="Choose, and try again"), "date_order").select_option("dmy")
    button(page, "Upload").click()
    expect(page.get_by_role("row", name="1 Feb 2024 true 1.5")).to_be_visible()
    expect(page.get_by_role("row", name="3 Apr 2024 missing 2")).to_be_visible()


def test_a_file_to_score_gets_its_option_too_and_its_parts_are_one_download(page, cluster, tmp_path):
    model = train(cluster, params={"n_estimators": 2})["model"]
    rows = {'the "first"\nid': [f"é{number}" for number in range(450_000)], **customers_for("churn", 450_000)}
    path = write_csv(tmp_path / "rows.csv", rows)
    path.write_bytes(path.read_text().encode("cp1252"))
    sign_in(page, f"/#/models/{model}")
    field(page, "File").set_input_files(path)
    page.get_by_role("checkbox", name="Measure and explain").uncheck()
    field(page, "Columns to copy").fill("age")
    button(page, "Score").click()
    field(page.get_by_role("group", name="Choose, and try again"), "encoding").select_option("cp1252")
    button(page, "Score").click()
    expect(button(page, "Download scores")).to_be_visible()
    with downloaded(page, button(page, "Download scores")).open() as file:
        assert [float(row["age"]) for row in csv.DictReader(file)] == rows["age"].tolist()
    assert len(cluster.http.get("/v1/jobs").json()["items"][0]["output"]["parts"]) > 1


def test_the_form_has_every_setting_with_its_default_and_help(page, cluster):
    sign_in(page, f"/#/datasets/{upload_customers(cluster)}")
    schemas = cluster.http.get("/openapi.json").json()["components"]["schemas"]
    page.get_by_text("More settings").click()
    for learner, name in {
        "auto": "Auto",
        "forest": "Forest",
        "linear": "Linear",
        "svm": "Svm",
        "gbt": "Boosting",
    }.items():
        field(page, "Learner").select_option(learner)
        for setting in schemas[f"{name}Settings"]["properties"].keys() - {
            "task",
            "cv",
            "validation_fraction",
            "time_limit",
        }:
            expect(field(page, setting)).to_have_accessible_description(re.compile(r"\w"))
    expect(field(page, "learning_rate")).to_have_attribute("placeholder", "0.1")
    field(page, "Label").select_option("y")
    field(page, "Positive class").select_option("no")
    typed = {"monotone_constraints": "age = -1", "interaction_constraints": "age, city\nincome", "n_estimators": "3"}
    for setting, text in (typed | {"class_weight": "balanced"}).items():
        field(page, setting).fill(text)
    field(page, "extra_trees").select_option("true")
    button(page, "Train").click()
    expect(fact(page, "State")).to_have_text("succeeded")
    request = cluster.job(fact(page, "Id").inner_text())["request"]
    assert (request["positive"], request["params"]) == (
        "no",
        {
            "monotone_constraints": {"age": -1},
            "interaction_constraints": [["age", "city"], ["income"]],
            "n_estimators": 3,
            "class_weight": "balanced",
            "extra_trees": True,
            "validation_fraction": 0.2,
        },
    )


@pytest.mark.parametrize("learner", ["gbt", "auto"])
def test_a_search_shows_its_leaderboard(page, cluster, learner):
    sign_in(page, f"/#/datasets/{upload_customers(cluster)}")
    field(page, "Label").select_option("y")
    field(page, "Learner").select_option(learner)
    if learner == "auto":
        field(page, "effort").select_option("quick")
    else:
        field(page, "max_depth").fill("2 3 5")
    button(page, "Train").click()
    expect(fact(page, "State")).to_have_text("succeeded")
    model = cluster.job(fact(page, "Id").inner_text())["model"]
    trials = cluster.http.get(f"/v1/models/{model}").json()["leaderboard"]["trials"]
    assert learner == "auto" or sorted(trial["params"]["max_depth"] for trial in trials) == [2, 3, 5]
    expect(page.get_by_role("region", name="Leaderboard").locator("tbody tr")).to_have_count(len(trials))


def test_runs_are_told_apart_and_compared(page, cluster):
    jobs = [
        train(
            cluster, name=f"Depth {depth}", params={"max_depth": depth, "n_estimators": 5, "validation_fraction": 0.2}
        )
        for depth in (1, 4)
    ]
    aucs = [f"{job['metrics']['validation']['auc']:.4g}" for job in jobs]
    sign_in(page, f"/#/jobs/{jobs[0]['id']}")
    page.get_by_text("Change the name").click()
    field(page, "New name").fill("Stumps")
    button(page, "Rename").click()
    expect(page.get_by_role("heading", name="Stumps")).to_be_visible()
    page.get_by_role("link", name="Jobs").click()
    expect(page.get_by_role("row", name=f"Stumps gbt churn.csv y auc {aucs[0]} validation max_depth=1")).to_be_visible()
    for name in ("Stumps", "Depth 4"):
        field(page, f"Compare {name}").check()
    page.get_by_role("link", name="Compare 2 jobs").click()
    expect(page.get_by_role("row", name="max_depth 1 4")).to_be_visible()
    expect(page.get_by_role("row", name=f"auc validation {aucs[0]} {aucs[1]}")).to_be_visible()
    assert [(name, len(points)) for name, points in read_chart(page, "logloss by iteration")["series"]] == [
        ("Stumps", 5),
        ("Depth 4", 5),
    ]


def test_the_threshold_moves_the_confusion_matrix(page, cluster):
    job = train(cluster, held_out_predictions=True, params={"n_estimators": 20, "validation_fraction": 0.25})
    counts = job["metrics"]["validation"]
    sign_in(page, f"/#/models/{job['model']}")
    expect(
        page.get_by_role("row", name=f"Truly yes {counts['false_negatives']:g} {counts['true_positives']:g}")
    ).to_be_visible()
    roc = np.array([[point["x"], point["y"]] for point in read_chart(page, "ROC curve")["series"][1][1]])
    assert -np.trapezoid(roc[:, 1], roc[:, 0]) == pytest.approx(counts["auc"], abs=2e-3)
    assert len(read_chart(page, "Calibration")["series"][0][1]) == 10
    tab_to(page, field(page, "Threshold for yes")).press("Home")
    expect(
        page.get_by_role("row", name=f"Truly yes 0 {counts['false_negatives'] + counts['true_positives']:g}")
    ).to_be_visible()
    assert read_chart(page, "Precision and recall")["series"][0][1][0]["x"] == 1


@pytest.mark.parametrize(
    ("label", "learner", "picture"),
    [
        ("spend", "linear", "Residuals"),
        ("tier", "linear", "Calibration"),
        ("tier", "forest", "Calibration"),
        ("churn", "svm", "ROC curve"),
    ],
)
def test_each_kind_of_model_is_shown_in_pictures(page, cluster, label, learner, picture):
    job = train(cluster, label, learner=learner, held_out_predictions=True, params={"validation_fraction": 0.25})
    sign_in(page, f"/#/models/{job['model']}")
    assert read_chart(page, picture)["series"][0][1]
    if (label, learner) == ("tier", "linear"):
        weights = read_chart(page, "Largest weights")
        assert ("age" in weights["labels"], [name for name, _ in weights["series"]]) == (True, job["classes"])
    button(page, "Show SHAP values and partial dependence").click()
    assert len(read_chart(page, "Partial dependence on age")["series"]) == (3 if label == "tier" else 1)
    if learner != "svm":
        assert len(read_chart(page, "SHAP values")["series"][0][1]) == 200
    field(page, "age").fill("40")
    button(page, "Predict").click()
    expect(page.get_by_role("status")).to_contain_text("Prediction")
    page.reload()
    assert read_chart(page, "Partial dependence on city")["labels"]


def test_a_data_set_is_scored_with_metrics_by_segment(page, cluster):
    job = train(cluster, params={"n_estimators": 3})
    sign_in(page, f"/#/models/{job['model']}")
    field(page, "Rows to score").select_option(job["dataset"]["id"])
    field(page, "Metrics by").fill("city")
    button(page, "Score").click()
    page.get_by_role("link", name="Scores of churn.csv").click()
    expect(fact(page, "Data").get_by_role("link", name="churn.csv")).to_be_visible()
    in_city = customers_for("churn", 800)["city"].count("city 3")
    expect(page.get_by_role("region", name="Findings").get_by_role("row", name=f"city 3 {in_city} ")).to_be_visible()
    assert len(downloaded(page, button(page, "Download scores")).read_text().splitlines()) == 801


def test_a_model_is_imported_and_given_an_alias(page, cluster, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 1))
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(x, x[:, 0] > 0, feature_name=["x"])
    )
    booster.save_model(path := tmp_path / "theirs.txt")
    sign_in(page, "/#/models")
    field(page, "File").set_input_files(path)
    field(page, "Classes").fill("low\nhigh")
    button(page, "Import").click()
    field(page, "x").fill("2")
    button(page, "Predict").click()
    expect(fact(page, "Prediction")).to_have_text("high")
    page.get_by_text("Give it an alias").click()
    field(page, "Alias").fill("live")
    button(page, "Point the alias here").click()
    expect(fact(page, "Aliases")).to_have_text("live")
    assert cluster.http.get("/v1/models/live").json()["name"] == "theirs.txt"


def test_the_apis_page_opens_on_commands_that_run_as_given(page, tmp_path):
    sign_in(page, "/docs")
    commands = page.get_by_role("region", name="Upload, train and predict").locator("pre")
    expect(commands).to_have_count(4)
    printed = run_in_bash("\n".join(commands.all_inner_texts()), tmp_path, {"SHARDFIT_TOKEN": TOKEN})
    assert json.loads(printed)["predictions"][0]["prediction"] is True
    page.reload()
    for operation, status in (("predict", "200 OK"), ("submit_job", "201 Created")):
        page.locator(f"#{operation} summary").click()
        tab_to(page, page.locator(f"#{operation} button")).press("Enter")
        expect(page.locator(f"#{operation} [role=status]")).to_contain_text(status)
    page.get_by_role("link", name="ForestJobRequest").click()
    expect(page.locator("#ForestJobRequest").get_by_role("link", name="ForestSettings")).to_be_visible()
