"""The local files: who may open them, and what becomes of a damaged one."""

import os
import random
import stat
from contextlib import closing

import pytest

from stream_nb.errors import DiskFault
from stream_nb.storage.disk import LocalDisk, private_folder, remove_unused
from tests.worker import disks

PAGES = [(number, random.Random(number).randbytes(3000)) for number in range(100)]


def filled(directory, name="store"):
    disk = LocalDisk(directory, name)
    disk.write(0, PAGES)
    disk.commit()
    return disk


def databases(directory):
    return sorted(private_folder(directory).glob("*.db"))


def test_a_later_process_finds_what_was_committed_and_no_more(tmp_path):
    with closing(filled(tmp_path)) as disk:
        disk.write(0, [(0, b"uncommitted"), (100, b"uncommitted")])
    with closing(LocalDisk(tmp_path, "store")) as disk:
        assert list(disk.pages(0)) == PAGES


def test_the_folder_and_every_file_are_private_whatever_the_umask(tmp_path):
    private_folder(tmp_path).chmod(0o755)
    umask = os.umask(0)
    try:
        with closing(filled(tmp_path)):
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    finally:
        os.umask(umask)
    assert "store.0.db" in modes
    assert {name for name, mode in modes.items() if mode & 0o077} == set()


def test_a_link_in_the_folders_place_is_not_followed(tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (folder := private_folder(tmp_path)).rmdir()
    folder.symlink_to(elsewhere)
    with pytest.raises(DiskFault, match="is a link"):
        filled(tmp_path)
    assert list(elsewhere.iterdir()) == []


def test_two_users_of_one_name_get_a_file_each(tmp_path):
    with closing(filled(tmp_path)) as first, closing(LocalDisk(tmp_path, "store")) as second:
        second.write(0, [(0, b"another")])
        second.commit()
        assert list(first.pages(0)) == PAGES
        assert list(second.pages(0)) == [(0, b"another")]


def test_a_file_without_a_name_is_never_seen(tmp_path):
    with closing(filled(tmp_path, None)) as disk:
        assert list(disk.read(0, [3, 99])) == [PAGES[3][1], PAGES[99][1]]
        assert list(private_folder(tmp_path).iterdir()) == []


@pytest.mark.parametrize("spoil", [disks.overwrite, disks.scratch, disks.cut_short])
@pytest.mark.parametrize("seed", range(5))
def test_damage_is_noticed_and_the_file_is_deleted(tmp_path, spoil, seed):
    filled(tmp_path).close()
    spoil(*databases(tmp_path), random.Random(seed))
    with closing(LocalDisk(tmp_path, "store")) as disk, pytest.raises(DiskFault, match="damaged"):
        list(disk.read(0, list(range(100))))
    assert databases(tmp_path) == []


def test_a_file_that_is_deleted_in_use_is_not_taken_for_a_full_disk(tmp_path):
    with closing(filled(tmp_path)) as disk:
        databases(tmp_path)[0].unlink()
        with pytest.raises(DiskFault, match="has been deleted"):
            disk.commit()


def test_only_files_that_nobody_has_open_are_removed(tmp_path):
    for name in ("ours+0", "theirs+0"):
        filled(tmp_path, name).close()
    with closing(filled(tmp_path, "ours+1")):
        remove_unused(tmp_path, "ours+", 3600)
        assert len(databases(tmp_path)) == 3
        remove_unused(tmp_path, "ours+")
    assert [path.name for path in databases(tmp_path)] == ["ours+1.0.db", "theirs+0.0.db"]
