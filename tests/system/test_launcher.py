import os
import signal
import subprocess

import psutil
import pytest

from tests.support.cluster import wait_for
from tests.support.commands import SHARDFIT
from tests.support.data import customers, write_csv


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("command", ["up --port 0", "train rows.csv --label churn --out m --param n_estimators=100000"])
@pytest.mark.system
def test_no_process_outlives_its_launcher(tmp_path, command, how):
    write_csv(tmp_path / "rows.csv", customers(500))
    (tmp_path / "temporary").mkdir()
    with subprocess.Popen(
        [*SHARDFIT, *command.split(), "--workers", "1"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as launcher:
        try:
            assert launcher.stderr.readline().startswith(("shardfit is up", "training"))
            children = psutil.Process(launcher.pid).children()
            assert len(children) == 3
            launcher.send_signal(how)
            wait_for(lambda: all(map(has_ended, children)), "the services to stop")
            assert "Traceback" not in launcher.communicate()[1]
        finally:
            launcher.kill()
    if how == signal.SIGINT:
        assert not list((tmp_path / "temporary").iterdir())
