"""Impatient users, slow answers, outages, deleted things and small screens."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.steps import alert, button, fact, field, read_chart, sign_in, train, upload_customers
from tests.support import faulty
from tests.support.cluster import wait_for
from tests.support.data import customers_for, write_csv
from tests.support.processes import kill

pytestmark = pytest.mark.system


def count(cluster, kind):
    return len(cluster.http.get(f"/v1/{kind}?limit=1000").json()["items"])


def test_no_label_is_assumed_and_back_finds_the_form_as_it_was(page, cluster):
    sign_in(page, f"/#/datasets/{upload_customers(cluster)}")
    jobs = count(cluster, "jobs")
    button(page, "Train").click()
    expect(field(page, "Label")).to_be_focused()
    assert (field(page, "Label").input_value(), count(cluster, "jobs")) == ("", jobs)
    field(page, "Label").select_option("y")
    field(page, "n_estimators").fill("2")
    field(page, "Find a column").fill("i")
    button(page, "Tick all found").click()
    button(page, "Train").click()
    expect(fact(page, "Left out")).to_have_text("income, city, noise")
    page.go_back()
    expect(field(page, "Label")).to_have_value("y")
    expect(field(page, "n_estimators")).to_have_value("2")
    expect(page.get_by_text("3 of 4 ticked")).to_be_visible()


def test_cancel_outlasts_redraws_and_so_does_its_error(page, cluster):
    job = cluster.submit(upload_customers(cluster), label="y", params={"n_estimators": 100_000})
    sign_in(page, f"/#/jobs/{job}")
    page.route("**/cancel", lambda route: route.fulfill(status=503, json={"detail": "Not now."}), times=1)

    def await_redraws():
        for _ in range(2):
            expect(fact(page, "Seconds")).not_to_have_text(fact(page, "Seconds").inner_text())

    button(page, "Cancel").hover()
    page.mouse.down()
    await_redraws()
    page.mouse.up()
    await_redraws()
    expect(alert(page, "Not now.")).to_be_visible()
    page.keyboard.press("Enter")
    expect(fact(page, "State")).to_have_text("cancelled")


def test_a_double_click_makes_one_data_set_and_one_job(page, cluster, tmp_path):
    before = count(cluster, "datasets"), count(cluster, "jobs")
    sign_in(page, "/#/datasets")
    field(page, "File").set_input_files(write_csv(tmp_path / "rows.csv", customers_for("churn", 50)))
    button(page, "Upload").dblclick(delay=60)
    field(page, "Label").select_option("y")
    button(page, "Train").dblclick(delay=60)
    expect(fact(page, "State")).to_have_text("succeeded")
    assert (count(cluster, "datasets"), count(cluster, "jobs")) == (before[0] + 1, before[1] + 1)


@pytest.mark.parametrize("day", ["01/02/2024", "2024-02-01"])
def test_an_upload_that_ends_after_the_user_moved_on_says_so_and_leaves_them_there(page, tmp_path, day):
    (path := tmp_path / "late.csv").write_text(f"day,y\n{day},1\n")
    held = []
    page.route("**/v1/datasets?*name=*", lambda route: held.append(route), times=1)
    sign_in(page, "/#/datasets")
    field(page, "File").set_input_files(path)
    button(page, "Upload").click()
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_role("heading", name="Models")).to_be_visible()
    held[0].continue_()
    expect(page.get_by_text(f"The upload of late.csv {'failed' if '/' in day else 'is done'}")).to_be_visible()
    assert page.url.endswith("#/models")
    if "/" in day:
        page.get_by_role("link", name="Go back to it").click()
        field(page.get_by_role("group", name="Choose, and try again"), "date_order").select_option("mdy")
        button(page, "Upload").click()
    else:
        page.get_by_role("link", name="Open it").click()
    expect(page.get_by_role("heading", name="late.csv")).to_be_visible()


def test_each_fold_has_its_own_curve_and_early_stopping_is_marked(page, cluster):
    folded = train(cluster, params={"cv": 3, "n_estimators": 8})
    sign_in(page, f"/#/jobs/{folded['id']}")
    curves = [points for name, points in read_chart(page, "logloss by iteration")["series"] if "validation" in name]
    assert [[point["x"] for point in points] for points in curves] == [[*range(1, 9)]] * 3
    stopped = train(cluster, params={"validation_fraction": 0.3, "early_stopping_rounds": 5, "learning_rate": 0.5})
    page.goto(f"/#/jobs/{stopped['id']}")
    expect(fact(page, "Id")).to_have_text(stopped["id"])
    series = dict(read_chart(page, "logloss by iteration")["series"])
    lowest = min(series["validation"], key=lambda point: point["y"])["x"]
    assert series[f"the model keeps {lowest} iterations"][0]["x"] == lowest == len(series["validation"]) - 5


def test_a_lost_worker_is_marked_on_the_curves_and_stays_on_the_clusters_page(page, cluster):
    (gate := cluster.folder / faulty.GATE).write_text("100")
    params = {"n_estimators": 60, "validation_fraction": 0.2}
    (reached := cluster.folder / f"{faulty.REACHED} 100").unlink(missing_ok=True)
    job = cluster.submit(upload_customers(cluster, rows=3000), label="y", shard_rows=500, params=params)
    wait_for(reached.exists, "step 100")
    sign_in(page, "/")
    expect(page.get_by_role("row", name=re.compile(rf"worker-.* 6 of {job} .* rows.s"))).to_have_count(2)
    page.get_by_role("link", name=job).first.click()
    assert [name for name, _ in read_chart(page, "logloss by iteration")["series"]] == ["training", "validation"]
    kill(cluster.workers[0])
    cluster.add_workers(1, cluster.env)
    gate.unlink()
    expect(fact(page, "State")).to_have_text("succeeded")
    field(page, "Curves of").select_option("auc")
    series = dict(read_chart(page, "auc by iteration")["series"])
    assert (len(series["validation"]), {"worker left", "worker joined"} <= series.keys()) == (60, True)
    page.get_by_role("link", name="Cluster").click()
    expect(page.get_by_role("row", name=re.compile(r"^worker-\w+ lost"))).to_have_count(1)


@pytest.mark.parametrize("kind", ["datasets", "jobs", "models"])
def test_a_page_opened_during_an_outage_recovers(page, cluster, kind):
    job = train(cluster, params={"n_estimators": 1})
    item = {"datasets": job["dataset"]["id"], "jobs": job["id"], "models": job["model"]}[kind]
    sign_in(page, "/")
    expect(button(page, "Sign out")).to_be_visible()
    page.route("**/v1/**", lambda route: route.abort())
    page.goto(f"/#/{kind}/{item}")
    expect(alert(page, "The cluster does not answer.")).to_be_visible()
    page.unroute("**/v1/**")
    expect(fact(page, "Id")).to_have_text(item)
    expect(alert(page, "The cluster does not answer.")).to_have_count(0)


def test_deleted_things_are_named_and_not_linked(page, cluster):
    job = train(cluster, held_out_predictions=True, params={"n_estimators": 1, "validation_fraction": 0.2})
    sign_in(page, f"/#/datasets/{job['dataset']['id']}")
    button(page, "Delete").click()
    expect(page.get_by_role("heading", name="Data sets")).to_be_visible()
    page.goto(f"/#/jobs/{job['id']}")
    expect(fact(page, "Data")).to_have_text("churn.csv (deleted)")
    button(page, "Delete").click()
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    page.go_back()
    expect(alert(page, "It has been deleted")).to_be_visible()
    page.goto(f"/#/models/{job['model']}")
    expect(fact(page, "Job")).to_have_text(f"{job['id']} (deleted)")
    expect(page.locator("dd a")).to_have_count(0)


def test_a_prediction_has_few_digits_and_goes_when_its_row_changes(page, cluster):
    sign_in(page, f"/#/models/{train(cluster, 'spend', params={'n_estimators': 5})['model']}")
    field(page, "age").fill("80")
    button(page, "Predict").click()
    expect(fact(page, "Prediction")).to_have_text(re.compile(r"^-?0?\.?0*(\d\.?){1,4}$"))
    field(page, "age").fill("20")
    expect(page.get_by_role("status")).to_be_empty()


def test_signing_out_forgets_the_token(page):
    sign_in(page, "/")
    button(page, "Sign out").click()
    expect(field(page, "Token")).to_be_focused()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_phone_cuts_off_no_page(page, cluster):
    job = train(cluster, held_out_predictions=True, params={"n_estimators": 3, "validation_fraction": 0.2})
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, "/")
    items = [f"datasets/{job['dataset']['id']}", f"jobs/{job['id']}", f"models/{job['model']}", f"compare/{job['id']}"]
    for path in [f"/#/{part}" for part in ("datasets", "jobs", "models", "", *items)] + ["/docs#submit_job"]:
        page.goto("about:blank")
        page.goto(path)
        expect(page.locator("table, pre").first).to_be_visible()
        widths = "all => all.map((one) => one.scrollWidth - one.clientWidth)"
        assert not any(page.locator("html, .list").evaluate_all(widths)), path
