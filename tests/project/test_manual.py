import re

import pytest

from shardfit.messages.jobs import TrainingSpec
from shardfit.training.planning.plan import read_settings
from shardfit_cli.flags import parse_params
from tests.support.commands import ROOT, code_under, run_in_bash
from tests.support.data import customers, fit, write_csv

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(("program", "learner"), [("XGBoost", "gbt"), ("Vowpal Wabbit", "linear"), ("PSVM", "svm")])
def test_the_settings_that_stand_for_another_programs_are_taken(program, learner):
    section = (ROOT / "docs/migrating.md").read_text().split(f"\n## {program}\n")[1].split("\n## ")[0]
    pairs = re.findall(r"`(\w+=\S+?)`", " ".join(re.findall(r"^\|.*\|(.*)\|$", section, re.MULTILINE)))
    assert len(pairs) > 10
    for pair in pairs:
        assert read_settings(TrainingSpec(learner=learner, params=parse_params([pair]))).model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], path


@pytest.fixture
def files_of_the_manual(tmp_path):
    rows = customers(300)
    x, y = {"price": rows["age"], "city": rows["city"]}, rows["churn"]
    for name, columns in {
        "rows.csv": x | {"id": range(300), "customer": [row // 3 for row in range(300)], "y": y},
        "policies.csv": x | {"years": rows["age"] / 40, "claims": rows["age"] % 3},
        "results.csv": x | {"query": [row // 10 for row in range(300)], "relevance": rows["age"] // 30},
        "sales.csv": x | {"units": rows["spend"], "region": y, "day": [row // 2 for row in range(300)]},
        "reviews.csv": x | {"stars": rows["age"] // 20},
        "sales/1.csv": x | {"churn": y},
        "flights/1.csv": {"month": [1, 11], "origin": ["JFK", "JFK"]},
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_csv(tmp_path / name, columns)
    (tmp_path / "clicks.vw").write_text("1 |u ann |i hat\n-1 |u bob |i hat\n")
    for name in ("first.json", "model.json"):
        (tmp_path / name).write_bytes(fit(x | {"y": y}, n_estimators=2)[0].to_bytes())
    return tmp_path


@pytest.mark.system
@pytest.mark.parametrize(
    ("page", "heading", "shown", "written"),
    [
        ("data", None, "1 rows and 2 columns", None),
        ("training", None, "Saved the model", "second.json"),
        ("validation", None, "standard deviation", "folds.csv"),
        ("auto", None, "Trials, best first", "tuned.json"),
        ("tasks", None, "ndcg", "band.csv"),
        ("trees", None, "pinball", "forest.json"),
        ("linear", None, "u^ann", None),
        ("svm", None, "prediction,p_no,p_yes,decision", "rows.model"),
        ("models", None, "model.onnx.coding.json", "xgboost.json"),
        ("scoring", "A table", "", "scores.parquet"),
    ],
)
def test_a_pages_commands_run(files_of_the_manual, page, heading, shown, written):
    assert shown in run_in_bash(code_under(f"docs/{page}.md", heading), files_of_the_manual)
    assert not written or (files_of_the_manual / written).stat().st_size
