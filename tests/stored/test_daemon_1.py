"""A stream's daemon, in format version 1. The files are never rewritten."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.daemons import netcat

STORED = Path(__file__).with_name("daemon-1")


def test_its_port_opens_again_and_still_only_predicts(own_cluster):
    """The stream has learned `1 | a`."""
    shutil.copytree(STORED, own_cluster.folder, dirs_exist_ok=True)
    own_cluster.start(workers=1)
    (daemon,) = own_cluster.http.get("/v1/daemons").json()["items"]
    assert (daemon["stream"], daemon["port"], daemon["error"]) == ("live", 26543, None)
    assert netcat(daemon["port"], b"0 | a b:2\n" * 2) == b"0.506931\n" * 2


@pytest.mark.system
@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM records WHERE collection = 'streams'",
        "UPDATE records SET document = replace(document, '2026-12-30', '2027-01-01') WHERE collection = 'streams'",
    ],
    ids=["deleted", "made again"],
)
def test_it_is_dropped_if_a_release_without_daemons_has_deleted_its_stream(own_cluster, change):
    shutil.copytree(STORED, own_cluster.folder, dirs_exist_ok=True)
    with closing(sqlite3.connect(own_cluster.folder / "aggregator/aggregator.sqlite")) as database, database:
        database.execute(change)
    own_cluster.start(workers=0)
    assert own_cluster.http.get("/v1/daemons").json()["items"] == []
