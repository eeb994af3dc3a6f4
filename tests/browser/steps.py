"""What the browser's tests do again and again."""

from playwright.sync_api import expect

from tests.support.data import customers_for, write_csv

TOKEN = "sesame"
MARKUP = "<img src=x onerror=alert(1)>"

_READ_CHART = """canvas => {
    const { labels, datasets } = Chart.getChart(canvas).data;
    return { labels, series: datasets.map(({ label, data }) => [label, data]) };
}"""


def sign_in(page, path, token=TOKEN):
    if path:
        page.goto(path)
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    page.keyboard.type(f"{token}\n")


def tab_to(page, control):
    expect(control).to_be_visible()
    for _ in range(120):
        page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            return control
    raise AssertionError(f"Tab never reaches {control}")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def field(page, label):
    return page.get_by_label(label, exact=True)


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd").first


def alert(page, text):
    return page.get_by_role("alert").filter(has_text=text)


def read_chart(page, title):
    """Return a chart's `labels`, and its `series` as pairs of a label and the points."""
    chart = page.get_by_role("img", name=title, exact=True)
    expect(chart).to_be_visible()
    return chart.evaluate(_READ_CHART)


def downloaded(page, control):
    with page.expect_download() as download:
        control.press("Enter")
    return download.value.path()


def upload_customers(cluster, label="churn", rows=800):
    path = write_csv(cluster.data / f"{label}.csv", customers_for(label, rows, finite=True))
    return cluster.upload(path, name=path.name)


def train(cluster, label="churn", **request):
    """Return a job that has ended."""
    return cluster.finish(cluster.submit(upload_customers(cluster, label), "auto", label="y", **request))
