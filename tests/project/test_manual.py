import re

import pytest

from shardfit.messages._jobs import TrainingSpec
from shardfit.training._planning import read_settings
from shardfit_cli._model_commands import _parse_params
from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(("program", "learner"), [("XGBoost", "gbt"), ("Vowpal Wabbit", "linear"), ("PSVM", "svm")])
def test_the_settings_that_stand_for_another_programs_are_taken(program, learner):
    section = (ROOT / "docs/migrating.md").read_text().split(f"\n## {program}\n")[1].split("\n## ")[0]
    pairs = re.findall(r"`(\w+=\S+?)`", " ".join(re.findall(r"^\|.*\|(.*)\|$", section, re.MULTILINE)))
    assert len(pairs) > 10
    for pair in pairs:
        assert read_settings(TrainingSpec(learner=learner, params=_parse_params([pair]))).model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], path
