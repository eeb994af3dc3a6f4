from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally
from tests.support.commands import run
from tests.support.data import read_table


def save_model(source, label, **options):
    model, _ = train_locally(TrainingSpec(label=label, params={"n_estimators": 20}), read_table(source, **options))
    (path := source.with_suffix(".json")).write_bytes(model.to_bytes())
    return path


def test_a_model_remembers_which_numbers_mean_missing(tmp_path):
    (source := tmp_path / "rows.csv").write_text("x,y\n" + "-999,1\n1,0\n2,0\n3,1\n" * 50)
    predictions = run("predict", save_model(source, "y", missing=["-999"]), source).stdout.splitlines()
    assert [line[0] for line in predictions[1:5]] == ["1", "0", "0", "1"]


def test_columns_with_no_header_are_not_shifted(tmp_path):
    (source := tmp_path / "rows.csv").write_text("0,1,5\n1,2,5\n" * 50)
    (features := tmp_path / "features.csv").write_text("1,5\n2,5\n")
    model = save_model(source, "c0")
    assert "--names" in run("predict", model, features).stderr
    assert [line[0] for line in run("predict", model, features, "--names=c1,c2").stdout.splitlines()[1:]] == ["0", "1"]
