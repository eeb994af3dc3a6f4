import json

from tests.support.commands import run


def test_inspect_shows_counts_classes_and_how_the_file_was_read(tmp_path):
    (path := tmp_path / "rows.csv").write_text("Report\nsize;day;Churn\n1,5;2024-01-31;no\nNA;;yes\n2;2024-02-01;no\n")
    report = json.loads(run("inspect", path, "--label", "churn", "--json").stdout)
    assert (report["rows"], report["classes"]) == (3, {"no": 2, "yes": 1})
    assert report["columns"] == [
        {"name": "size", "kind": "numeric", "missing": 1},
        {"name": "day", "kind": "timestamp", "missing": 1},
        {"name": "Churn", "kind": "categorical", "missing": 0},
    ]
    shown = run("inspect", path, "--label", "churn").stdout
    assert all(fact in shown for fact in ("3 rows", "separator ';'", "decimal mark ','", "title", "66.7%"))


def test_inspect_knows_the_label_of_a_libsvm_file(tmp_path):
    (path := tmp_path / "rows").write_text("+1 1:1 9:2\n-1 2:1\n")
    assert json.loads(run("inspect", path, "--json").stdout)["classes"] == {"-1": 1, "1": 1}
    assert "3 entries, indices 1 to 9" in run("inspect", path).stdout
