import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.commands import ROOT
from tests.support.data import customers, write_csv

pytestmark = pytest.mark.system


def call(*command, cwd):
    return subprocess.check_output(list(map(str, command)), cwd=cwd, text=True)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_train_works_once_installed_outside_the_checkout(tmp_path, origin):
    requirement = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, cwd=ROOT)
        (requirement,) = tmp_path.glob("*.whl")
        assert all(name.startswith("shardfit") for name in zipfile.ZipFile(requirement).namelist())
    call(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    call(scripts / "pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", requirement, cwd=tmp_path)
    write_csv(tmp_path / "rows.csv", customers(500))
    train = ["train", "rows.csv", "--label", "churn", "--out", "model", "--param", "n_estimators=3"]
    assert "Saved the model" in call(scripts / "shardfit", *train, cwd=tmp_path)
    assert call(scripts / "shardfit", "predict", "model", "rows.csv", cwd=tmp_path).count("\n") == 501


@pytest.mark.parametrize("platform", ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"])
def test_dependencies_have_wheels_for_other_platforms(platform):
    flags = ["--python-platform", platform, "--python-version", "3.11", "--only-binary", ":all:", "--system-certs"]
    pins = call(
        sys.executable, "-m", "uv", "pip", "compile", *flags, "-c", "constraints.txt", "pyproject.toml", cwd=ROOT
    )
    assert "numba==" in pins
