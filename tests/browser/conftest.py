"""Chromium, against a cluster that has a token."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.steps import TOKEN
from tests.support.processes import Processes

QUIET = [
    "--disable-background-networking",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("dashboard")) as cluster:
        cluster.worker_module = "tests.support.faulty"
        cluster.env = {"SHARDFIT_TOKEN": TOKEN, "FAULTY_FOLDER": str(cluster.folder)}
        cluster.http.headers["Authorization"] = f"Bearer {TOKEN}"
        cluster.start(workers=2, env=cluster.env)
        yield cluster


@pytest.fixture
def page(cluster):
    """It may ask nothing of another host, and no script may fail, break the page's policy or open an alert."""
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, faults = browser.new_page(base_url=cluster.url), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("dialog", lambda box: (box.type == "confirm" or faults.append(box.message), box.accept()))
        page.on("request", lambda request: request.url.startswith((cluster.url, "blob:")) or faults.append(request.url))
        yield page
        assert page.locator("img").count() == 0  # which the markup in the tests' names would make
        browser.close()
    assert faults == []
