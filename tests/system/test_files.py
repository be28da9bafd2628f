"""Writing one file whole."""

import os
import signal
import subprocess
import sys

import pytest

from graformer_deploy import InputError
from graformer_deploy.system.files import check_writable, replacing, write_whole


def test_overwriting_keeps_a_link_and_the_mode(tmp_path):
    private, link = tmp_path / "private.npz", tmp_path / "latest.npz"
    private.write_text("old")
    private.chmod(0o640)
    link.symlink_to("private.npz")
    with replacing(link) as draft:
        draft.write_text("new")
        assert draft.stat().st_mode & 0o077 == 0
    assert link.is_symlink()
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "poses").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "poses") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"poses": "old"}


def test_sigterm_while_writing_leaves_the_old_file_and_no_draft_and_still_ends_the_process(tmp_path):
    (tmp_path / "poses").write_text("old")
    code = """
import pathlib, signal, sys
from graformer_deploy.system.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "poses"]).returncode == -signal.SIGTERM
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"poses": "old"}


def test_a_programs_own_sigterm_handler_stays(tmp_path):
    before = signal.signal(signal.SIGTERM, print)
    with replacing(tmp_path / "poses") as draft:
        draft.touch()
        during = signal.getsignal(signal.SIGTERM)
    assert during is signal.signal(signal.SIGTERM, before) is print


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    check_writable(tmp_path / "pipe")
    write_whole(tmp_path / "pipe", b"poses")
    assert os.read(reader, 16) == b"poses"
    os.close(reader)


@pytest.mark.parametrize("name", ["new/folders/poses.npz", "x" * 250 + ".npz", os.fsdecode(b"caf\xe9.npz")])
def test_a_writable_place_is_checked_without_a_trace(tmp_path, name):
    check_writable(tmp_path / name)
    assert list(tmp_path.iterdir()) == []
    write_whole(tmp_path / name, b"poses")
    assert (tmp_path / name).read_bytes() == b"poses"


@pytest.mark.parametrize(
    ("name", "directory", "cause"),
    [
        (".", False, "it is a folder"),
        ("file/poses.npz", False, "is a file, not a folder"),
        ("file", True, "is a file, not a folder"),
        ("x" * 300, False, "too long"),
    ],
)
def test_an_unwritable_place(tmp_path, name, directory, cause):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause):
        check_writable(tmp_path / name, directory)
