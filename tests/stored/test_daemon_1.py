"""A stream's daemon, in format version 1. The files are never rewritten."""

import shutil
from pathlib import Path

from tests.support.daemons import netcat


def test_its_port_opens_again_and_still_only_predicts(own_cluster):
    """The stream has learned `1 | a`."""
    shutil.copytree(Path(__file__).with_name("daemon-1"), own_cluster.folder, dirs_exist_ok=True)
    own_cluster.start(workers=1)
    (daemon,) = own_cluster.http.get("/v1/daemons").json()["items"]
    assert (daemon["stream"], daemon["port"], daemon["error"]) == ("live", 26543, None)
    assert netcat(daemon["port"], b"0 | a b:2\n" * 2) == b"0.506931\n" * 2
