"""Saving over a file."""

import errno
import os
import stat
import sys

import pytest

from shardfit.util.files import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o444])
@pytest.mark.parametrize("name", ["model.json", "link"])
def test_the_mode_stays_even_while_the_draft_is_written(tmp_path, mode, name):
    path = tmp_path / "model.json"
    path.write_text("old")
    path.chmod(mode)
    (tmp_path / "link").symlink_to(path)
    with replacing(tmp_path / name) as file:
        assert [mode_of(draft) for draft in tmp_path.glob(".*.draft")] == [mode]
        file.write(b"new")
    assert (path.read_text(), mode_of(path)) == ("new", mode)


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    with replacing(tmp_path / "new"):
        pass
    assert mode_of(tmp_path / "new") == mode_of(tmp_path / "usual")


def test_the_owner_and_group_stay(tmp_path):
    path = tmp_path / "model.json"
    path.touch()
    owners = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups(), default=os.getegid()))
    os.chown(path, *owners)
    with replacing(path):
        pass
    assert (path.stat().st_uid, path.stat().st_gid) == owners


def test_the_file_is_synced_before_the_rename_and_its_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "model.json", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    with replacing(path):
        pass
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_file_system_that_cannot_sync_folders_still_saves(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    with replacing(tmp_path / "model.json") as file:
        file.write(b"new")
    assert (tmp_path / "model.json").read_text() == "new"


def test_an_error_names_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.json"), replacing(tmp_path / "absent" / "model.json"):
        pass
