import csv
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardfit.learners.exporting import export_model
from shardfit.learners.registry import load_model
from tests.support.cluster import free_port
from tests.support.commands import fail, run, succeed
from tests.support.data import customers, fit, predict, write_csv

SETTINGS = ["--label", "CHURN", "--ignore", "spend", "--param", "n_estimators=5"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    path.write_bytes(fit(customers(2000), "churn", ignore=["spend"], n_estimators=5)[0].to_bytes())
    return path


@pytest.mark.system
def test_the_demo_reaches_its_held_out_auc(tmp_path):
    printed = succeed("demo", cwd=tmp_path, own_process=True)
    assert "261,877 rows with 2 worker(s)" in printed
    assert "sched_dep_time" in printed
    evaluated = json.loads(succeed("evaluate", "model.json", "test.csv", "--json", cwd=tmp_path / "shardfit-demo"))
    assert evaluated["rows"] == 65_469
    assert evaluated["metrics"]["auc"] >= 0.762
    assert float(re.search(r"auc +\S+ +(\S+)", printed)[1]) == pytest.approx(evaluated["metrics"]["auc"], abs=1e-4)


def test_train_gives_one_model_from_csv_and_parquet_here_and_on_a_cluster(tmp_path, model, shared_cluster):
    write_csv(tmp_path / "rows.csv", customers(2000))
    pq.write_table(pa.table(customers(2000)), tmp_path / "rows.parquet")
    flags = [*SETTINGS, "--shard-rows", 300, "--validation", "rows.parquet", "--placement", "spread"]
    train = ["train", "rows.csv", "--out", "a", "--workers", 2, "--json", *flags]
    result = json.loads(succeed(*train, cwd=tmp_path, own_process=True))
    assert (result["rows"], result["workers_used"]) == (2000, 2)
    assert set(result["seconds"]) == {"ingest", "prepare", "train"}
    assert result["metrics"]["train"] == result["metrics"]["validation"]

    before = shared_cluster.http.get("/v1/datasets").json()
    printed = succeed(
        "train", "rows.parquet", "--out", "b", *flags, cwd=tmp_path, env={"SHARDFIT_URL": shared_cluster.url}
    )
    assert "Task: classification of 'churn'" in printed
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == model.read_bytes()
    assert shared_cluster.http.get("/v1/datasets").json() == before


def test_predict_matches_columns_by_name_and_keeps_the_order_of_rows(tmp_path, model):
    rows = customers(50, seed=1)
    shuffled = {"junk": ["1"] * 49 + ["x"]} | {name.upper(): rows[name] for name in ("noise", "city", "income", "age")}
    header, *lines = csv.reader(succeed("predict", model, write_csv(tmp_path / "new.csv", shuffled)).splitlines())
    expected = predict(load_model(model.read_bytes()), rows)
    assert header == ["prediction", "p_no", "p_yes"]
    assert [float(line[2]) for line in lines] == expected.tolist()
    assert [line[0] for line in lines] == np.where(expected > 0.5, "yes", "no").tolist()


def test_a_model_is_continued_explained_described_and_exported(tmp_path, model, shared_cluster):
    write_csv(tmp_path / "rows.csv", customers(2000))
    succeed(
        "train",
        "rows.csv",
        "--init-model",
        model,
        "--out",
        "more",
        "--url",
        shared_cluster.url,
        *SETTINGS,
        cwd=tmp_path,
    )
    more = fit(customers(2000), "churn", ignore=["spend"], n_estimators=10)[0]
    assert (tmp_path / "more").read_bytes() == more.to_bytes()

    header, *lines = csv.reader(succeed("predict", "more", "rows.csv", "--explain", cwd=tmp_path).splitlines())
    assert header[3:] == ["shap_age", "shap_income", "shap_city", "shap_noise", "bias"]
    numbers = np.array([line[1:] for line in lines], float)
    np.testing.assert_allclose(numbers[:, 2:].sum(axis=1), np.log(numbers[:, 1] / numbers[:, 0]), atol=1e-12)

    assert re.search(r"age +\d+\.\d% +\d+\n", succeed("describe", "more", cwd=tmp_path))
    assert succeed("describe", "more", "--trees", cwd=tmp_path).count("\ntree ") == 10
    succeed("export", "more", "--to", "onnx", "--out", "more.onnx", cwd=tmp_path)
    for name, to in (("more.onnx", "onnx"), ("more.onnx.coding.json", "coding")):
        assert (tmp_path / name).read_bytes() == export_model(more, to).content


def test_classes_stay_text_in_a_spreadsheet(tmp_path):
    rows = {"x": np.arange(40.0), "y": ['=HYPERLINK("a,b")'] * 20 + ["-1"] * 20}
    (tmp_path / "model").write_bytes(fit(rows, n_estimators=5)[0].to_bytes())
    succeed("predict", "model", write_csv(tmp_path / "rows.csv", rows), "--out", "out.csv", cwd=tmp_path)
    lines = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert (lines[1][0], lines[-1][0]) == ("'" + rows["y"][0], "-1")


@pytest.mark.parametrize(
    ("content", "command", "complaint"),
    [
        ("x,y\n1,a\n2,b\n", "train rows.csv --label z --out out", "label 'z' is not a column"),
        ("x,y\n1,a\n2,a\n", "train rows.csv --label y --out out", "one class only"),
        ("", "train rows.csv --label y --out out", "'rows.csv' is empty"),
        ("x,y\n1,a\n2\n3,b\n", "train rows.csv --label y --out out", "'rows.csv', line 3: 1 field(s)"),
        ("x,y\n1,a\n", "train rows.csv --label y --out out --param max_dept=3", "did you mean 'max_depth'?"),
        ("x,y\n1,a\n", "train absent.csv --label y --out out", "No such file"),
        ("x,y\n1,a\n", "train rows.csv --label y --out rows.csv", "would overwrite an input"),
        ("x,y\n1,a\n", "train rows.csv --label y --out absent/out", "its folder does not exist"),
        ("x,y\n1,a\n", "train rows.csv --label y --out out --url CLOSED", "no answer from"),
        ("age,city\n1,a\n", "predict MODEL rows.csv --out out", "has no column 'income'"),
        (
            "age,income,city,noise,churn\n1,2,a,3,no.\n",
            "evaluate MODEL rows.csv",
            "holds 'no.', which the model does not",
        ),
        ("x,y\n1,a\n", "predict rows.csv rows.csv", "not a shardfit model"),
        ("", "worker --host 0.0.0.0", "set SHARDFIT_TOKEN"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(tmp_path, model, shared_cluster, content, command, complaint):
    (tmp_path / "rows.csv").write_text(content)
    (tmp_path / "out").write_text("earlier")
    words = {"MODEL": model, "CLOSED": f"http://127.0.0.1:{free_port()}"}
    result = run(
        *(words.get(word, word) for word in command.split()), cwd=tmp_path, env={"SHARDFIT_URL": shared_cluster.url}
    )
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout, line[:7]) == (1, "", "error: ")
    assert complaint in line
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"rows.csv": content, "out": "earlier"}


@pytest.mark.system
def test_conditions_and_features_give_the_model_of_a_file_that_holds_just_those(tmp_path, shared_cluster):
    rows = customers(2000) | {"month": np.arange(2000) % 12 + 1, "junk": [*range(1999), "oops"]}
    write_csv(tmp_path / "rows.csv", rows)
    early, late = (
        {
            name: [rows[name][at] for at in chosen] if name in ("city", "churn") else rows[name][chosen]
            for name in ("age", "city", "churn")
        }
        for chosen in (np.flatnonzero(rows["month"] <= 10), np.flatnonzero(rows["month"] > 10))
    )
    model, report = fit(early, "churn", validation=late, n_estimators=5)
    train = ["train", "rows.csv", "--label=churn", "--param=n_estimators=5", "--features", "age, city", "--out=model"]
    train += ["--validation-where", "month > 10", "--json"]
    for more in (["--where", "month <= 10", "--workers=1"], ["--url", shared_cluster.url, "--ignore=month"]):
        result = json.loads(succeed(*train, *more, cwd=tmp_path))
        assert ((tmp_path / "model").read_bytes(), result["metrics"]["validation"]) == (
            model.to_bytes(),
            report.metrics.validation,
        )
    refusal = fail(*train, "--where", "month <= 11", "--url", shared_cluster.url, cwd=tmp_path)
    assert "166 row(s) are in both the training and the validation data" in refusal


def test_rows_in_both_sets_are_refused_however_their_file_is_named(tmp_path, shared_cluster):
    for day in (1, 2):
        (tmp_path / f"rows/day={day}").mkdir(parents=True)
        write_csv(tmp_path / f"rows/day={day}/part.csv", customers(100, day))
    train = ["train", "rows", *SETTINGS, "--out=model", "--url", shared_cluster.url, "--json"]
    assert "100 row(s) are in both" in fail(*train, "--validation=./rows/day=2", "--where=age > 0", cwd=tmp_path)
    assert json.loads(succeed(*train, "--validation=rows/", "--validation-where=day = 2", cwd=tmp_path))["rows"] == 100
