import json
import re

import pytest

from shardfit_cli._demo import write_flights
from tests.processes import ROOT, run_in_bash


def commands_under(heading):
    section = (ROOT / "README.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"```bash\n(.*?)```", section, re.DOTALL))


def run_on_flights(script, folder):
    """On the demo's files, cut short."""
    for path in write_flights(folder / "shardfit-demo"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[::100]))
    return run_in_bash(script, folder)


@pytest.mark.system
def test_the_command_line_section(tmp_path):
    assert "auc" in run_on_flights(commands_under("Command line"), tmp_path)
    assert (tmp_path / "predictions.csv").read_text().startswith("prediction,p_false,p_true\n")


@pytest.mark.system
def test_the_page_on_streams(tmp_path, shared_cluster):
    page = (ROOT / "docs/streams.md").read_text().replace("http://127.0.0.1:8700", shared_cluster.url)
    shell, python = ("".join(re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)) for kind in ("bash", "python"))
    (tmp_path / "page.py").write_text(python)
    printed = run_on_flights(f"export SHARDFIT_URL={shared_cluster.url}\n{shell}python page.py", tmp_path)
    assert printed.startswith("0\n0.506931\n0.339590\n0.642637\n0.642637 why\nprediction\n")
    assert re.search(r'"predictions":\[0.*"a\^size".*0\.9\d+ new\n$', printed)
    assert "urn:shardfit" not in printed


def test_the_curl_section(tmp_path, shared_cluster):
    printed = run_on_flights(commands_under("curl").replace("http://127.0.0.1:8700", shared_cluster.url), tmp_path)
    *events, scored, cancelled = map(json.loads, printed.splitlines())
    assert events[-1]["message"] == "succeeded"
    assert set(scored["predictions"][0]["probabilities"]) == {"false", "true"}
    assert cancelled["state"] == "cancelled"
    assert json.loads((tmp_path / "model.json").read_text())["task"]["label"]["name"] == "late"
