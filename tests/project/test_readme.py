import json
import re

import pytest

from shardfit_cli.commands.demo import write_flights
from tests.support.commands import code_under, run_in_bash


def run_on_flights(script, folder):
    """On the demo's files, cut short."""
    for path in write_flights(folder / "shardfit-demo"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[::100]))
    return run_in_bash(script, folder)


@pytest.mark.system
def test_the_command_line_section(tmp_path):
    assert "auc" in run_on_flights(code_under("README.md", "Command line"), tmp_path)
    assert (tmp_path / "predictions.csv").read_text().startswith("prediction,p_false,p_true\n")


@pytest.mark.system
def test_the_page_on_streams(tmp_path, shared_cluster):
    blocks = (code_under("docs/streams.md", language=kind) for kind in ("bash", "python"))
    shell, python = (code.replace("http://127.0.0.1:8700", shared_cluster.url) for code in blocks)
    (tmp_path / "page.py").write_text(python)
    printed = run_on_flights(f"export SHARDFIT_URL={shared_cluster.url}\n{shell}python page.py", tmp_path)
    assert printed.startswith("0\n0.506931\n0.339590\n0.642637\n0.642637 why\nprediction\n")
    assert re.search(r'"predictions":\[0.*"a\^size".*0\.9\d+ new\n$', printed)
    assert "urn:shardfit" not in printed


def test_the_curl_section(tmp_path, shared_cluster):
    printed = run_on_flights(
        code_under("README.md", "curl").replace("http://127.0.0.1:8700", shared_cluster.url), tmp_path
    )
    *events, scored, cancelled = map(json.loads, printed.splitlines())
    assert events[-1]["message"] == "succeeded"
    assert set(scored["predictions"][0]["probabilities"]) == {"false", "true"}
    assert cancelled["state"] == "cancelled"
    assert json.loads((tmp_path / "model.json").read_text())["task"]["label"]["name"] == "late"


@pytest.mark.system
@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples(tmp_path, shared_cluster, page):
    (tmp_path / "page.py").write_text(code_under(page, language="python"))
    printed = run_on_flights(f"SHARDFIT_URL={shared_cluster.url} python page.py", tmp_path)
    assert 0.55 < float(printed.split()[0]) < 1
    assert json.loads((tmp_path / "model.json").read_text())["task"]["label"]["name"] == "late"


@pytest.mark.system
def test_the_section_on_managing_a_cluster(tmp_path, shared_cluster):
    script = f"export SHARDFIT_URL={shared_cluster.url}\n{code_under('docs/commands.md', 'Managing a cluster')}"
    printed = run_on_flights(script, tmp_path)
    (job,) = re.findall(r"Deleted (job-\w+)", printed)
    assert re.search(rf"{job} +training +(queued|running|succeeded)", printed)
    assert "Top features" in printed
    assert json.loads((tmp_path / "model.json").read_text())["params"]["n_estimators"] == 100
    assert shared_cluster.http.get(f"/v1/jobs/{job}").status_code == 404


def test_the_stores_curl_section(tmp_path, shared_cluster):
    printed = run_in_bash(
        code_under("docs/store.md", "REST").replace("http://127.0.0.1:8700", shared_cluster.url), tmp_path
    )
    assert '{"values":{"w":[-2.0,-3.0]},"versions":{"w":1}}' in printed
    assert printed.endswith('{"values":{"w":[0.5,0.0,-0.5,0.5]},"versions":{"w":1}}')
