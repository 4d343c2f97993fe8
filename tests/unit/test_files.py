import os
from pathlib import Path

import pytest

from npu.compiler.storage.files import write_folder, write_whole
from npu.dialects.errors import NpuError


def listing(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def breaks_off():
    yield b"half"
    raise NpuError("no more")


def test_failed_write_keeps_the_old_file(tmp_path):
    write_whole(tmp_path / "a", "old")
    with pytest.raises(NpuError, match="no more"):
        write_whole(tmp_path / "a", breaks_off())
    assert listing(tmp_path) == {"a": "old"}


def test_link_and_permissions_are_kept(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write_whole(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert listing(tmp_path) == {"real": "new", "link": "new"}


def test_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_whole(tmp_path / "pipe", "text")
    assert os.read(reader, 10) == b"text" and (tmp_path / "pipe").is_fifo()
    os.close(reader)


def test_folder_keeps_what_is_not_ours(tmp_path):
    folder = tmp_path / "deep" / "out"
    write_folder(folder, {"a": "1", "b": "1"})
    (folder / "notes").write_text("mine")
    write_folder(folder, {"a": "2"}, stale=("a", "b"))
    assert listing(folder) == {"a": "2", "notes": "mine"}


def test_failure_leaves_no_new_folder(tmp_path):
    with pytest.raises(NpuError):
        write_folder(tmp_path / "deep" / "out", {"a": "1", "b": breaks_off()})
    assert listing(tmp_path) == {}


@pytest.mark.parametrize("failing", range(4))
def test_failure_of_any_rename_leaves_the_earlier_folder(tmp_path, monkeypatch, failing):
    write_folder(tmp_path, {"a": "old", "c": "old"})
    rename, calls = Path.replace, iter(range(100))

    def unreliable(path, target):
        if next(calls) == failing:
            raise OSError(5, "Input/output error")
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    with pytest.raises(NpuError, match="Input/output error"):
        write_folder(tmp_path, {"a": "new", "b": "new", "c": "new"})
    assert listing(tmp_path) == {"a": "old", "c": "old"}


def test_wrong_kind_of_thing_in_the_way(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NpuError, match="a file has that name"):
        write_folder(tmp_path / "file", {"a": "1"})
    with pytest.raises(NpuError, match="is not a file"):
        write_whole(tmp_path, "1")
