"""In Chromium, by keyboard, against a cluster that has a token."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import faulty as faulty
from tests.support.cluster import wait_for
from tests.support.data import customers_for, write_csv
from tests.support.processes import Processes, kill

pytestmark = pytest.mark.system

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("dashboard")) as cluster:
        cluster.worker_module = "tests.support.faulty"
        cluster.env = {"SHARDFIT_TOKEN": "sesame", "FAULTY_FOLDER": str(cluster.folder)}
        cluster.http.headers["Authorization"] = "Bearer sesame"
        cluster.start(workers=2, env=cluster.env)
        yield cluster


@pytest.fixture
def page(cluster):
    """It may ask nothing of another host, and no script may fail or open a box."""
    quiet = [
        "--disable-background-networking",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, faults = browser.new_page(base_url=cluster.url), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith((cluster.url, "blob:")) or faults.append(request.url))
        yield page
        browser.close()
    assert faults == []


def sign_in(page, path, token="sesame"):
    if path:
        page.goto(path)
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    page.keyboard.type(f"{token}\n")


def tab_to(page, control):
    expect(control).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            return control
    raise AssertionError(f"Tab never reaches {control}")


def test_from_a_csv_to_a_prediction_by_keyboard_with_markup_shown_as_text(page, cluster, tmp_path):
    rows = customers_for("churn", 800, finite=True)
    rows = {f"{MARKUP}y": [f"{MARKUP}{one}" for one in rows.pop("y")], f"{MARKUP}age": rows.pop("age"), **rows}
    sign_in(page, "/", "wrong")
    expect(page.get_by_text("That token was refused.")).to_be_visible()
    sign_in(page, None)
    tab_to(page, page.get_by_role("link", name="Data sets")).press("Enter")
    tab_to(page, page.get_by_label("File")).set_input_files(write_csv(tmp_path / f"{MARKUP}.csv", rows))
    tab_to(page, page.get_by_role("button", name="Upload")).press("Enter")
    expect(page.get_by_role("row", name=f"{MARKUP}age numeric 0")).to_be_visible()

    tab_to(page, page.get_by_label("Label")).press("Home")
    tab_to(page, page.get_by_label("Settings")).press_sequentially("max_dept=3\n")
    expect(page.get_by_role("alert").filter(has_text="did you mean 'max_depth'")).to_be_visible()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("max_depth=3, n_estimators=20\n")
    tab_to(page, page.get_by_role("link", name=re.compile("^model-"))).press("Enter")

    tab_to(page, page.get_by_role("combobox", name=f"{MARKUP}age")).press_sequentially("85\n")
    model = page.get_by_role("heading", level=1).inner_text()
    row = dict.fromkeys(rows) | {f"{MARKUP}age": 85}
    (answer,) = cluster.http.post(f"/v1/models/{model}/predict", json={"rows": [row]}).json()["predictions"]
    expect(page.get_by_role("status")).to_contain_text(f"Prediction{answer['label']}")
    expect(page.get_by_role("status")).to_contain_text(f"{answer['probabilities'][answer['label']]:.4g}")
    expect(page.get_by_role("columnheader", name="Validation")).to_be_visible()
    with page.expect_download() as download:
        tab_to(page, page.get_by_role("button", name="Download model")).press("Enter")
    assert download.value.path().read_bytes() == cluster.http.get(f"/v1/models/{model}/file").content
    for tab in ("Models", "Jobs", "Data sets"):
        page.get_by_role("link", name=tab).click()
        expect(page.get_by_role("heading", name=tab, exact=True)).to_be_focused()
        expect(page.get_by_role("cell", name=f"{MARKUP}.csv")).to_be_visible()
        assert page.locator("img").count() == 0


def test_curves_grow_live_and_are_marked_where_a_worker_left_or_joined(page, cluster, tmp_path):
    (gate := cluster.folder / faulty.GATE).write_text("100")
    dataset = cluster.upload(write_csv(tmp_path / "rows.csv", customers_for("churn", 3000)))
    job = cluster.submit(dataset, label="y", shard_rows=500, params={"n_estimators": 60, "validation_fraction": 0.2})
    wait_for((cluster.folder / f"{faulty.REACHED} 100").exists, "step 100")
    sign_in(page, "/")
    expect(page.get_by_role("row", name=re.compile(rf"worker-.* 6 of {job} .* rows.s"))).to_have_count(2)
    tab_to(page, page.get_by_role("link", name=job).first).press("Enter")
    expect(page.locator("path.train, path.validation")).to_have_count(2)
    kill(cluster.workers[0])
    cluster.add_workers(1, cluster.env)
    gate.unlink()
    expect(page.locator("dd", has_text="succeeded")).to_be_visible()
    for mark in ("worker left", "worker joined"):
        expect(page.get_by_role("img", name="logloss by iteration")).to_contain_text(mark)
    assert page.locator("path.validation").get_attribute("d").count(",") == 60
    page.get_by_label("Curves of").select_option("auc")
    expect(page.get_by_role("img", name="auc by iteration")).to_be_visible()


def test_the_apis_page_needs_no_other_host_and_can_make_a_call(page):
    sign_in(page, "/docs")
    tab_to(page, page.locator("#get_cluster summary")).press("Enter")
    tab_to(page, page.locator("#get_cluster button")).press("Enter")
    expect(page.locator("#get_cluster [role=status]")).to_contain_text('200 OK\n{"workers":[{')
    page.locator("#submit_job summary").click()
    page.get_by_role("link", name="ForestJobRequest").click()
    expect(page.locator("#ForestJobRequest").get_by_role("link", name="ForestSettings")).to_be_visible()
