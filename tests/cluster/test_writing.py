import os
import stat
from pathlib import Path

import pytest

from cluster.errors import ClusterError
from cluster.writing import Destination


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine").write_text("mine")
    return tmp_path / "mine"


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir])
def test_an_interruption_leaves_the_old_file_and_nothing_else(mine, make):
    with pytest.raises(KeyboardInterrupt), Destination(mine, replace=True).making() as path:
        make(path)
        raise KeyboardInterrupt
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "mine"


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    file = Destination(tmp_path / "new")
    file.path.write_text("mine")
    with pytest.raises(ClusterError, match="exists"):
        file.write(b"ours")
    assert file.path.read_text() == "mine"


def test_a_named_link_stays_a_link_and_a_private_file_private(mine):
    mine.chmod(0o600)
    (link := mine.with_name("link")).symlink_to(mine)
    Destination(link, replace=True).write(b"ours")
    assert link.is_symlink() and mine.read_text() == "ours" and stat.S_IMODE(mine.stat().st_mode) == 0o600


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_known_under_another_name(mine, link):
    link(other := mine.with_name("other"), mine)
    with pytest.raises(ClusterError, match="is an input"):
        Destination(other, replace=True, inputs=[mine])


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        Destination(pipe).write(b"ours")
        assert reader.read() == b"ours" and pipe.is_fifo()


def test_what_cannot_be_used_is_refused_with_the_cause(mine, monkeypatch):
    (empty := mine.with_name("empty")).mkdir()
    monkeypatch.chdir(empty)
    for path, is_folder, cause in (
        (empty, False, "is a folder"),
        (mine.parent, True, "not an empty folder"),
        (empty, True, "working folder"),
        (mine / "below", False, "cannot write"),
    ):
        with pytest.raises(ClusterError, match=cause):
            Destination(path, is_folder=is_folder, replace=True).write(b"")
